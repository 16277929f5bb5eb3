import { createGrpcWebTransport } from "@connectrpc/connect-web";
import { Client } from "./client.js";
import type { ConnectionOptions } from "./connection.js";

export * from "./common.js";

/** A client over gRPC-Web. A page's origin must be in Admission's `allowed_origins`. */
export class Rewake extends Client {
  constructor(options: ConnectionOptions = {}) {
    super(options, createGrpcWebTransport);
  }
}
