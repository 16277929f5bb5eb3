import { readFileSync } from "node:fs";
import { createGrpcTransport } from "@connectrpc/connect-node";
import { Client } from "./client.js";
import type { ConnectionOptions } from "./connection.js";

export * from "./common.js";

export interface NodeOptions extends ConnectionOptions {
  /** PEM text, for `https://`: the authority to trust in place of the system's, and your own certificate. */
  tls?: { ca?: string; cert?: string; key?: string };
}

const PING_INTERVAL_MS = 30_000;

/** A client over gRPC. It reads the `rewake` command's `REWAKE_` variables, and needs no closing. */
export class Rewake extends Client {
  constructor(options: NodeOptions = {}) {
    const { url = variable("URL"), apiKey = variable("API_KEY"), actor = variable("ACTOR") } = options;
    const isSecure = url?.startsWith("https://");
    if (options.tls && !isSecure) throw new TypeError("tls needs a url that begins with https://");
    const nodeOptions = isSecure
      ? (options.tls ?? { ca: file("CA_FILE"), cert: file("CERT_FILE"), key: file("KEY_FILE") })
      : undefined;
    // Without pings, retries would go on using a connection whose peer has vanished.
    super({ ...options, url, apiKey, actor }, (transport) =>
      createGrpcTransport({ ...transport, nodeOptions, pingIntervalMs: PING_INTERVAL_MS }),
    );
  }
}

function variable(name: string): string | undefined {
  return process.env[`REWAKE_${name}`] || undefined;
}

function file(name: string): string | undefined {
  const path = variable(name);
  return path && readFileSync(path, "utf8");
}
