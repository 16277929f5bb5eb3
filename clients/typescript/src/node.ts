import { readFileSync } from "node:fs";
import { hostname } from "node:os";
import { createGrpcTransport } from "@connectrpc/connect-node";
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

/** A client over gRPC. It reads the `rewake` command's `REWAKE_` variables, and needs no closing. */
export class Rewake extends Client {
  constructor(options: NodeOptions = {}) {
    const { url = variable("URL"), apiKey = variable("API_KEY"), actor = variable("ACTOR") } = options;
    const isSecure = url?.startsWith("https://");
    if (options.tls && !isSecure) throw new TypeError("tls needs a url that begins with https://");
    const nodeOptions = isSecure
      ? (options.tls ?? { ca: file("CA_FILE"), cert: file("CERT_FILE"), key: file("KEY_FILE") })
      : undefined;
    super(
      { ...options, url, apiKey, actor },
      (transport) => createGrpcTransport({ ...transport, nodeOptions, ...PINGS }),
      `${hostname().slice(0, MAX_HOST_CHARS)}:${process.pid}`,
    );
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
