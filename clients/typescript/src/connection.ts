import { type Duration, durationMs } from "@bufbuild/protobuf/wkt";
import {
  type Client,
  Code,
  ConnectError,
  createClient,
  type Interceptor,
  type Transport,
} from "@connectrpc/connect";
import { BudgetError, CallError, isTransient } from "./errors.js";
import { Admission, ErrorReason, type SubscribeResponse } from "./v1.js";

export interface ConnectionOptions {
  /** Admission's address. The default is `http://127.0.0.1:7400`. */
  url?: string;
  apiKey?: string;
  /** Whom changes are made for. It is recorded with each. */
  actor?: string;
  /** How long to keep trying before Rewake has answered once. The default is 5 seconds. */
  connectTimeoutMs?: number;
  /** How long to sit out an outage after that. The default is 5 minutes. */
  outageTimeoutMs?: number;
}

export interface Abortable {
  /** Stops waiting. A turn goes on: `Session.interrupt` stops that. */
  signal?: AbortSignal;
}

interface Patient extends Abortable {
  /** Sits out an outage for at least this long, whatever the client's own limits are. */
  patienceMs?: number;
}

interface StreamOptions extends Patient {
  /** Called when a stream that was working has failed and is about to be opened again. */
  onBroken?: (error: CallError) => void;
}

export type Stub = Client<typeof Admission>;
export type MakeTransport = (options: { baseUrl: string; interceptors: Interceptor[] }) => Transport;
type Call<T> = (stub: Stub, options: Abortable & { timeoutMs: number }) => Promise<T>;

const CALL_TIMEOUT_MS = 60_000;
/** A timer that is set for longer fires at once. */
const MAX_TIMER_MS = 2 ** 31 - 1;
const FIRST_DELAY_MS = 50;
const MAX_DELAY_MS = 2000;

/** The generated stub, with retries. */
export class Connection {
  readonly stub: Stub;
  readonly #limits;
  #hasAnswered = false;

  constructor(options: ConnectionOptions, makeTransport: MakeTransport) {
    const { url = "http://127.0.0.1:7400", apiKey, actor } = options;
    if (!/^https?:\/\/./.test(url)) throw new TypeError("url must begin with http:// or https://");
    // The platform's own complaint would quote the key.
    if (apiKey && !/^[!-~]+$/.test(apiKey)) throw new TypeError("apiKey must be ASCII without white space");
    const encodedActor = encodeURIComponent(actor ?? "");
    const identify: Interceptor = (next) => (request) => {
      if (apiKey) request.header.set("authorization", `Bearer ${apiKey}`);
      if (encodedActor) request.header.set("rewake-actor", encodedActor);
      return next(request);
    };
    this.stub = createClient(Admission, makeTransport({ baseUrl: url, interceptors: [identify] }));
    this.#limits = {
      connectMs: options.connectTimeoutMs ?? 5000,
      outageMs: options.outageTimeoutMs ?? 300_000,
    };
  }

  async call<T>(call: Call<T>, { signal, patienceMs }: Patient = {}): Promise<T> {
    const pause = this.#outage({ signal, patienceMs });
    for (;;) {
      try {
        const response = await call(this.stub, { signal, timeoutMs: CALL_TIMEOUT_MS });
        this.#hasAnswered = true;
        return response;
      } catch (error) {
        if (!(error instanceof ConnectError)) throw error;
        await pause(error);
      }
    }
  }

  async *pages<Page extends { nextPageToken: string }, Item>(
    list: (pageToken: string) => Call<Page>,
    items: (page: Page) => Item[],
    options?: Abortable,
  ): AsyncGenerator<Item, void> {
    let token = "";
    do {
      const page = await this.call(list(token), options);
      yield* items(page);
      token = page.nextPageToken;
    } while (token);
  }

  async *subscribe(
    request: { sessionId: string; afterSeq: bigint; deltas: boolean },
    { signal }: Abortable,
  ): AsyncGenerator<SubscribeResponse["kind"], void> {
    let { afterSeq } = request;
    const responses = this.stream(
      (stub, closed) => stub.subscribe({ ...request, afterSeq }, { signal: closed }),
      ({ kind }) => (kind.case === "caughtUp" ? kind.value.heartbeatInterval : undefined),
      { signal },
    );
    for await (const { kind } of responses) {
      if (kind.case === "event") afterSeq = kind.value.seq;
      if (kind.case !== "heartbeat") yield kind;
    }
  }

  /** Opens a stream again whenever it ends, breaks or falls silent. `patienceMs` counts once it has answered. */
  async *stream<Response>(
    open: (stub: Stub, closed: AbortSignal) => AsyncIterable<Response>,
    heartbeatInterval: (response: Response) => Duration | undefined,
    { signal, patienceMs, onBroken }: StreamOptions,
  ): AsyncGenerator<Response, void> {
    let pause = this.#outage({ signal });
    for (;;) {
      signal?.throwIfAborted();
      const stream = new AbortController();
      const stop = () => stream.abort();
      // Each process has its own interval, and a subscription tells it only after the replay.
      let silenceMs = CALL_TIMEOUT_MS;
      const giveUp = () =>
        stream.abort(new ConnectError(`the stream was silent for ${silenceMs} ms`, Code.Unavailable));
      const watchdog = () => setTimeout(giveUp, silenceMs);
      signal?.addEventListener("abort", stop);
      let timer = watchdog();
      let failure: unknown = new ConnectError("the stream ended", Code.Unavailable);
      let wasWorking = false;
      try {
        for await (const response of open(this.stub, stream.signal)) {
          clearTimeout(timer);
          this.#hasAnswered = wasWorking = true;
          // A broken stream keeps its place in the count until Admission notices.
          pause = this.#outage({ signal, patienceMs }, ErrorReason.LIMIT_REACHED);
          const interval = heartbeatInterval(response);
          if (interval) silenceMs = Math.min(2 * durationMs(interval), MAX_TIMER_MS);
          yield response;
          timer = watchdog();
        }
      } catch (error) {
        failure = error;
      } finally {
        clearTimeout(timer);
        signal?.removeEventListener("abort", stop);
        stop();
      }
      await pause(failure);
      if (wasWorking) onBroken?.(new CallError(failure));
    }
  }

  /** Gives a function that waits before the next try, or throws if there should be none. */
  #outage(
    { signal, patienceMs = 0 }: Patient,
    alsoPassing?: ErrorReason,
  ): (failure: unknown) => Promise<void> {
    let since: number | undefined;
    let delayMs = FIRST_DELAY_MS;
    return async (failure) => {
      signal?.throwIfAborted();
      const error = new CallError(failure);
      if (error.reason !== ErrorReason.UNSPECIFIED) this.#hasAnswered = true;
      if (error.reason === ErrorReason.BUDGET_SPENT) throw new BudgetError(failure);
      since ??= performance.now();
      const limitMs = this.#hasAnswered ? this.#limits.outageMs : this.#limits.connectMs;
      const isPassing = isTransient(error) || error.reason === alsoPassing;
      if (!isPassing || performance.now() - since >= Math.max(limitMs, patienceMs)) throw error;
      await sleep(delayMs * (0.5 + Math.random() / 2), signal);
      signal?.throwIfAborted();
      delayMs = Math.min(delayMs * 2, MAX_DELAY_MS);
    };
  }
}

export function sleep(ms: number, signal?: AbortSignal): Promise<void> {
  return new Promise((resolve) => {
    const wake = () => {
      clearTimeout(timer);
      signal?.removeEventListener("abort", wake);
      resolve();
    };
    const timer = setTimeout(wake, ms);
    signal?.addEventListener("abort", wake);
  });
}

/** `crypto.randomUUID` is missing on pages that are served over plain HTTP. */
export function newId(prefix: string): string {
  const bytes = crypto.getRandomValues(new Uint8Array(16));
  return `${prefix}_${Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join("")}`;
}
