import { readFileSync } from "node:fs";
import { createGrpcTransport, Http2SessionManager } from "@connectrpc/connect-node";
import type { ConnectionOptions, MakeTransport } from "./connection.js";

export interface NodeOptions extends ConnectionOptions {
  /** PEM text, for `https://`: the authority to trust in place of the system's, and your own certificate. */
  tls?: { ca?: string; cert?: string; key?: string };
}

/** Retries would go on using a connection whose peer has vanished. These find that out within a claim's lease. */
const PINGS = { pingIntervalMs: 5000, pingTimeoutMs: 10_000 };

/** Fills in the options from the `REWAKE_` variables, and prepares one HTTP/2 connection. */
export function overGrpc(options: NodeOptions) {
  const { url = variable("URL"), actor = variable("ACTOR"), tenant = variable("TENANT") } = options;
  // A client that was meant for an end user must not get the rights of a key.
  const { apiKey = "token" in options ? undefined : variable("API_KEY") } = options;
  const isSecure = url?.startsWith("https://");
  if (options.tls && !isSecure) throw new TypeError("tls needs a url that begins with https://");
  const nodeOptions = isSecure
    ? (options.tls ?? { ca: file("CA_FILE"), cert: file("CERT_FILE"), key: file("KEY_FILE") })
    : undefined;
  let http2: Http2SessionManager | undefined;
  const makeTransport: MakeTransport = (transport) => {
    http2 = new Http2SessionManager(transport.baseUrl, PINGS, nodeOptions);
    return createGrpcTransport({ ...transport, sessionManager: http2 });
  };
  const settings: ConnectionOptions = { ...options, url, apiKey, actor, tenant };
  return { settings, makeTransport, disconnect: () => http2?.abort() };
}

export function variable(name: string): string | undefined {
  return process.env[`REWAKE_${name}`] || undefined;
}

function file(name: string): string | undefined {
  const path = variable(name);
  return path && readFileSync(path, "utf8");
}
