import { hostname } from "node:os";
import { Client } from "./client.js";
import { type NodeOptions, overGrpc } from "./grpc.js";
import { Worker, type WorkerOptions } from "./worker.js";

export * from "./common.js";
export { RecoveryClient, type RecoveryOptions } from "./recovery.js";
export { readSkills } from "./skills.js";
export type { NodeOptions, Worker, WorkerOptions };

/** Leaves room for the process id in a claimant's name. */
const MAX_HOST_CHARS = 64;

/** A client over gRPC. It reads the `rewake` command's `REWAKE_` variables. An idle one does not keep the process alive. */
export class Rewake extends Client {
  readonly #disconnect: () => void;

  constructor(options: NodeOptions = {}) {
    const { settings, makeTransport, disconnect } = overGrpc(options);
    super(settings, makeTransport, `${hostname().slice(0, MAX_HOST_CHARS)}:${process.pid}`);
    this.#disconnect = disconnect;
  }

  override close(): void {
    super.close();
    this.#disconnect();
  }

  /** Makes a worker, which runs these tools for every agent that lists the pool. Call its `run`. */
  worker(pool: string, options: WorkerOptions): Worker {
    return new Worker(this.connection, this.calls, pool, options);
  }
}
