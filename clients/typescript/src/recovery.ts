import { type Abortable, type CallOptions, Connection } from "./connection.js";
import { type NodeOptions, overGrpc, variable } from "./grpc.js";
import type { Fields } from "./session.js";
import * as v1 from "./v1.js";

export interface RecoveryOptions extends Omit<NodeOptions, "tenant" | "token"> {
  /** Recovery's address. The default is `REWAKE_RECOVERY_URL`, else `http://127.0.0.1:7402`. */
  url?: string;
}

/** An operator's client for Recovery. Its key needs the scope `operator`. */
export class RecoveryClient {
  readonly #connection: Connection<typeof v1.Recovery>;
  readonly #disconnect: () => void;

  constructor(options: RecoveryOptions = {}) {
    const { url = variable("RECOVERY_URL") ?? "http://127.0.0.1:7402" } = options;
    // An operator's calls reach every tenant, so `REWAKE_TENANT` does not apply.
    const { settings, makeTransport, disconnect } = overGrpc({ ...options, url, tenant: "" });
    this.#connection = new Connection(v1.Recovery, settings, makeTransport);
    this.#disconnect = disconnect;
  }

  /** Ends all calls. Later ones throw. */
  close(): void {
    this.#connection.close();
    this.#disconnect();
  }

  /** Counts the work in the whole database, and each webhook's waiting and failed deliveries. */
  status(options?: Abortable): Promise<v1.GetStatusResponse> {
    return this.#connection.call((stub, call) => stub.getStatus({}, call), options);
  }

  /** Lists a webhook's waiting deliveries, or those that have `failed`, oldest first. */
  deliveries(
    webhook: string,
    filter: Fields<typeof v1.ListDeliveriesRequestSchema, "webhook"> = {},
    options?: Abortable,
  ) {
    return this.#connection.pages(
      (pageToken) => (stub, call) => stub.listDeliveries({ ...filter, webhook, pageToken }, call),
      (page) => page.deliveries,
      options,
    );
  }

  /** Sends its failed and waiting deliveries again, or the one whose `webhook-id` is `id`. Says how many. */
  async retryDeliveries(webhook: string, options: { id?: string } & CallOptions = {}): Promise<number> {
    const request = { webhook, id: options.id };
    const { retried } = await this.#connection.call(
      (stub, call) => stub.retryDeliveries(request, call),
      options,
    );
    return Number(retried);
  }
}
