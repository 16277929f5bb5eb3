import { readFileSync } from "node:fs";
import { hostname } from "node:os";
import { createGrpcTransport, Http2SessionManager } from "@connectrpc/connect-node";
import { Client } from "./client.js";
import type { ConnectionOptions } from "./connection.js";
import { Worker, type WorkerOptions } from "./worker.js";

export * from "./common.js";
export { readSkills } from "./skills.js";
export type { Worker, WorkerOptions };

export interface NodeOptions extends ConnectionOptions {
  /** PEM text, for `https://`: the authority to trust in place of the system's, and your own certificate. */
  tls?: { ca?: string; cert?: string; key?: string };
}

/** Retries would go on using a connection whose peer has vanished. These find that out within a claim's lease. */
const PINGS = { pingIntervalMs: 5000, pingTimeoutMs: 10_000 };
/** Leaves room for the process id in a claimant's name. */
const MAX_HOST_CHARS = 64;

/** A client over gRPC. It reads the `rewake` command's `REWAKE_` variables. An idle one does not keep the process alive. */
export class Rewake extends Client {
  readonly #http2: Http2SessionManager | undefined;

  constructor(options: NodeOptions = {}) {
    const { url = variable("URL"), actor = variable("ACTOR"), tenant = variable("TENANT") } = options;
    // A client that was meant for an end user must not get the rights of a key.
    const { apiKey = "token" in options ? undefined : variable("API_KEY") } = options;
    const isSecure = url?.startsWith("https://");
    if (options.tls && !isSecure) throw new TypeError("tls needs a url that begins with https://");
    const nodeOptions = isSecure
      ? (options.tls ?? { ca: file("CA_FILE"), cert: file("CERT_FILE"), key: file("KEY_FILE") })
      : undefined;
    let http2: Http2SessionManager | undefined;
    super(
      { ...options, url, apiKey, actor, tenant },
      (transport) => {
        http2 = new Http2SessionManager(transport.baseUrl, PINGS, nodeOptions);
        return createGrpcTransport({ ...transport, sessionManager: http2 });
      },
      `${hostname().slice(0, MAX_HOST_CHARS)}:${process.pid}`,
    );
    this.#http2 = http2;
  }

  override close(): void {
    super.close();
    this.#http2?.abort();
  }

  /** Makes a worker, which runs these tools for every agent that lists the pool. Call its `run`. */
  worker(pool: string, options: WorkerOptions): Worker {
    return new Worker(this.connection, this.calls, pool, options);
  }
}

function variable(name: string): string | undefined {
  return process.env[`REWAKE_${name}`] || undefined;
}

function file(name: string): string | undefined {
  const path = variable(name);
  return path && readFileSync(path, "utf8");
}
