import { PassThrough } from "node:stream";
import type { Calls } from "./calls.js";
import type { Connection } from "./connection.js";
import { hasReason } from "./errors.js";
import { declarations, findTool, type Tools } from "./tools.js";
import { ErrorReason, type Offer, type WorkRequest } from "./v1.js";

export interface WorkerOptions {
  tools: Tools;
  /** How many calls may run at once, from 1 to 1,000. The default is 8. */
  maxCalls?: number;
  /** False leaves SIGTERM and SIGINT to you. */
  handleSignals?: boolean;
  /** Called each time the worker has joined its pool, with the agents that list the pool. */
  onReady?: (pool: { agents: string[] }) => void;
  /** Told of trouble that the worker outlasts. The default prints it to stderr. */
  onWarning?: (message: string) => void;
}

const DEFAULT_MAX_CALLS = 8;
/** Rewake counts no more than this. */
const MAX_CREDIT = 1000;
/** Every other call would fail in the same way. */
const FATAL = [ErrorReason.UNAUTHENTICATED, ErrorReason.PERMISSION_DENIED];

/** Runs a pool's calls. Get one from `Rewake.worker`. */
export class Worker {
  readonly #connection: Connection;
  readonly #calls: Calls;
  readonly #registration;
  readonly #options: Required<WorkerOptions>;
  /** One for each offer that is being claimed, run or replied to, whichever stream brought it. */
  readonly #running = new Set<Promise<void>>();
  readonly #stopping = new AbortController();
  /** What is sent on the newest stream. It holds at most one credit for each slot. */
  #outbox?: PassThrough;
  #failure?: Error;
  #finished?: Promise<void>;

  constructor(connection: Connection, calls: Calls, pool: string, options: WorkerOptions) {
    const {
      tools,
      maxCalls = DEFAULT_MAX_CALLS,
      handleSignals = true,
      onReady = () => undefined,
      onWarning = (message) => console.warn("rewake: %s", message),
    } = options;
    if (!Number.isInteger(maxCalls) || maxCalls < 1 || maxCalls > MAX_CREDIT)
      throw new RangeError(`maxCalls must be a whole number from 1 to ${MAX_CREDIT}`);
    this.#connection = connection;
    this.#calls = calls;
    this.#registration = { pool, tools: declarations(tools) };
    this.#options = { tools, maxCalls, handleSignals, onReady, onWarning };
  }

  /**
   * Serves the pool until `stop`, SIGTERM or SIGINT, through outages of any length. Throws `CallError` if Rewake
   * refuses the worker or is not reached at the start. Either way, the running calls are finished first.
   */
  run(): Promise<void> {
    return (this.#finished ??= this.#run());
  }

  /** Takes no more calls, and returns when the running ones are finished. */
  async stop(): Promise<void> {
    this.#stopping.abort();
    await Promise.allSettled([this.#finished]);
  }

  async #run(): Promise<void> {
    const stop = () => this.#stopping.abort();
    // A supervisor and a wrapper such as npm may each send SIGTERM, but a second Ctrl-C means "now".
    if (this.#options.handleSignals) process.on("SIGTERM", stop).once("SIGINT", stop);
    try {
      await this.#takeOffers();
    } catch (error) {
      if (!this.#stopping.signal.aborted) throw error;
    } finally {
      await Promise.allSettled(this.#running);
      process.off("SIGTERM", stop).off("SIGINT", stop);
    }
    if (this.#failure) throw this.#failure;
  }

  async #takeOffers(): Promise<void> {
    const { onReady, onWarning } = this.#options;
    const pool = JSON.stringify(this.#registration.pool);
    const responses = this.#connection.stream(
      (stub, signal) => stub.work(this.#newOutbox(signal), { signal }),
      ({ kind }) => (kind.case === "registered" ? kind.value.heartbeatInterval : undefined),
      {
        signal: this.#stopping.signal,
        patienceMs: Infinity,
        onBroken: ({ message }) =>
          onWarning(`the worker has lost its connection to pool ${pool}: ${message}`),
      },
    );
    for await (const { kind } of responses) {
      if (kind.case === "offer") this.#start(kind.value);
      if (kind.case !== "registered") continue;
      const { agents } = kind.value;
      if (agents.length === 0) onWarning(`no agent lists the pool ${pool}: check its name`);
      onReady({ agents });
    }
  }

  #newOutbox(closed: AbortSignal): AsyncIterable<WorkRequest> {
    const outbox = new PassThrough({ objectMode: true });
    // The transport passes its errors on to here, and reports them among the responses too.
    outbox.on("error", () => undefined);
    outbox.write({ worker: this.#registration, credit: this.#options.maxCalls - this.#running.size });
    closed.addEventListener("abort", () => outbox.end());
    return (this.#outbox = outbox);
  }

  #start(offer: Offer): void {
    if (this.#stopping.signal.aborted) return;
    const call = this.#serve(offer).finally(() => {
      this.#running.delete(call);
      if (this.#outbox?.writable) this.#outbox.write({ credit: 1 });
    });
    this.#running.add(call);
  }

  async #serve(offer: Offer): Promise<void> {
    const tool = findTool(this.#options.tools, offer.tool);
    try {
      if (tool) await this.#calls.run(offer, tool);
    } catch (error) {
      if (hasReason(error, FATAL)) {
        this.#failure ??= error;
        this.#stopping.abort();
      } else {
        this.#options.onWarning(`gave up on ${offer.requestId}, a call to ${offer.tool}: ${String(error)}`);
      }
    }
  }
}
