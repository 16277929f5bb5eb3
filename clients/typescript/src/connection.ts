import type { DescService } from "@bufbuild/protobuf";
import { type Duration, durationMs } from "@bufbuild/protobuf/wkt";
import {
  type Client,
  Code,
  ConnectError,
  createClient,
  type Interceptor,
  type Transport,
} from "@connectrpc/connect";
import { authorize, type Credentials } from "./credentials.js";
import { BudgetError, CallError, isTransient } from "./errors.js";
import { type Admission, ErrorReason, type SubscribeResponse } from "./v1.js";

export interface ConnectionOptions extends Credentials {
  /** Admission's address. The default is `http://127.0.0.1:7400`. */
  url?: string;
  /** Whom changes are made for. It is recorded with each, unless the call names another. */
  actor?: string;
  /** The tenant to act in. Another than the key's own takes the scope `any-tenant`. */
  tenant?: string;
  /** How long to keep trying before Rewake has answered once. The default is 5 seconds. */
  connectTimeoutMs?: number;
  /** How long to sit out an outage after that. The default is 5 minutes. */
  outageTimeoutMs?: number;
}

export interface Abortable {
  /** Stops waiting. A turn goes on: `Session.interrupt` stops that. */
  signal?: AbortSignal;
}

export interface CallOptions extends Abortable {
  /** Whom this change is made for, in place of the client's actor. */
  actor?: string;
}

interface Patient extends CallOptions {
  /** Sits out an outage for at least this long, whatever the client's own limits are. */
  patienceMs?: number;
  /** Sits out `LIMIT_REACHED` too, which passes once a turn or a stream has ended. */
  waitsForRoom?: boolean;
}

interface StreamOptions<Response> extends Patient {
  /** Called when a stream that was working has failed and is about to be opened again. */
  onBroken?: (error: CallError) => void;
  /** After such a response, the stream may end. */
  isLast?: (response: Response) => boolean;
  /** True if it takes the place of a stream that has just been closed. */
  isResumed?: boolean;
}

export type Item = SubscribeResponse["kind"];
export type Stub = Client<typeof Admission>;
export type MakeTransport = (options: { baseUrl: string; interceptors: Interceptor[] }) => Transport;
type Call<Service extends DescService, T> = (
  stub: Client<Service>,
  options: Abortable & { timeoutMs: number; headers: HeadersInit },
) => Promise<T>;

const CALL_TIMEOUT_MS = 60_000;
/** A timer that is set for longer fires at once. */
const MAX_TIMER_MS = 2 ** 31 - 1;
const FIRST_DELAY_MS = 50;
const MAX_DELAY_MS = 2000;
/** A callback that gives this many expired tokens in a row has no better one. */
const MAX_REFRESHES = 3;
const ACTOR = "rewake-actor";
const TENANT = "rewake-tenant";

/** A service's generated stub, with retries. */
export class Connection<Service extends DescService = typeof Admission> {
  readonly stub: Client<Service>;
  readonly #limits;
  readonly #canRefresh: boolean;
  /** Not listeners on one signal, since Node warns of a signal that has many. */
  readonly #underWay = new Set<AbortController>();
  #closed: CallError | undefined;
  #hasAnswered = false;

  constructor(service: Service, options: ConnectionOptions, makeTransport: MakeTransport) {
    const { url = "http://127.0.0.1:7400", actor = "", tenant } = options;
    if (!/^https?:\/\/./.test(url)) throw new TypeError("url must begin with http:// or https://");
    const defaultActor = encodeURIComponent(actor);
    const prepare: Interceptor = (next) => (request) => {
      if (this.#closed) throw ConnectError.from(this.#closed.cause);
      if (!request.header.has(ACTOR)) request.header.set(ACTOR, defaultActor);
      if (!request.header.get(ACTOR)) request.header.delete(ACTOR);
      if (tenant) request.header.set(TENANT, encodeURIComponent(tenant));
      return next(request);
    };
    const interceptors = [prepare, authorize(options)];
    this.stub = createClient(service, makeTransport({ baseUrl: url, interceptors }));
    this.#canRefresh = typeof options.token === "function";
    this.#limits = {
      connectMs: options.connectTimeoutMs ?? 5000,
      outageMs: options.outageTimeoutMs ?? 300_000,
    };
  }

  close(): void {
    this.#closed ??= new CallError(new ConnectError("the client is closed", Code.Canceled));
    for (const work of this.#underWay) work.abort(this.#closed);
  }

  /** Aborts `work` when the client is closed or `signal` is aborted, until the returned function is called. */
  link(work: AbortController, signal?: AbortSignal): () => void {
    const unlink = forwardAbort(signal, work);
    if (this.#closed) work.abort(this.#closed);
    this.#underWay.add(work);
    return () => {
      unlink();
      this.#underWay.delete(work);
    };
  }

  async call<T>(call: Call<Service, T>, options: Patient = {}): Promise<T> {
    const headers = actorHeader(options);
    const work = new AbortController();
    const { signal } = work;
    const unlink = this.link(work, options.signal);
    const pause = this.#outage({ ...options, signal });
    try {
      for (;;) {
        signal.throwIfAborted();
        try {
          const response = await call(this.stub, { signal, headers, timeoutMs: CALL_TIMEOUT_MS });
          this.#hasAnswered = true;
          return response;
        } catch (error) {
          if (!(error instanceof ConnectError)) throw error;
          await pause(error);
        }
      }
    } finally {
      unlink();
    }
  }

  async *pages<Page extends { nextPageToken: string }, Item>(
    list: (pageToken: string) => Call<Service, Page>,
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
    this: Connection,
    request: { sessionId: string; afterSeq: bigint; deltas: boolean },
    options: Abortable & { isResumed?: boolean },
  ): AsyncGenerator<Item, void> {
    let { afterSeq } = request;
    const responses = this.stream(
      (stub, closed) => stub.subscribe({ ...request, afterSeq }, { signal: closed }),
      heartbeatOf,
      options,
    );
    for await (const { kind } of responses) {
      if (kind.case === "event") afterSeq = kind.value.seq;
      if (kind.case !== "heartbeat") yield kind;
    }
  }

  /** Opens a stream again whenever it ends, breaks or falls silent. `patienceMs` counts once it has answered. */
  async *stream<Response>(
    open: (stub: Client<Service>, closed: AbortSignal) => AsyncIterable<Response>,
    heartbeatInterval: (response: Response) => Duration | undefined,
    options: StreamOptions<Response>,
  ): AsyncGenerator<Response, void> {
    const work = new AbortController();
    const unlink = this.link(work, options.signal);
    try {
      yield* this.#stream(open, heartbeatInterval, { ...options, signal: work.signal });
    } finally {
      unlink();
    }
  }

  async *#stream<Response>(
    open: (stub: Client<Service>, closed: AbortSignal) => AsyncIterable<Response>,
    heartbeatInterval: (response: Response) => Duration | undefined,
    { signal, patienceMs, onBroken, isLast, isResumed }: StreamOptions<Response> & Required<Abortable>,
  ): AsyncGenerator<Response, void> {
    let pause = this.#outage({ signal, waitsForRoom: isResumed });
    let isComplete = false;
    for (;;) {
      signal.throwIfAborted();
      const stream = new AbortController();
      const stop = () => stream.abort();
      // Each process has its own interval, and a subscription tells it only after the replay.
      let silenceMs = CALL_TIMEOUT_MS;
      const giveUp = () =>
        stream.abort(new ConnectError(`the stream was silent for ${silenceMs} ms`, Code.Unavailable));
      const watchdog = () => setTimeout(giveUp, silenceMs);
      signal.addEventListener("abort", stop);
      let timer = watchdog();
      let failure: unknown = new ConnectError("the stream ended", Code.Unavailable);
      let wasWorking = false;
      try {
        for await (const response of open(this.stub, stream.signal)) {
          clearTimeout(timer);
          this.#hasAnswered = wasWorking = true;
          // A broken stream keeps its place in the count until Admission notices.
          pause = this.#outage({ signal, patienceMs, waitsForRoom: true });
          const interval = heartbeatInterval(response);
          if (interval) silenceMs = Math.min(2 * durationMs(interval), MAX_TIMER_MS);
          isComplete ||= isLast?.(response) ?? false;
          yield response;
          signal.throwIfAborted();
          timer = watchdog();
        }
      } catch (error) {
        failure = error;
      } finally {
        clearTimeout(timer);
        signal.removeEventListener("abort", stop);
        stop();
      }
      if (isComplete) return;
      await pause(failure);
      if (wasWorking) onBroken?.(new CallError(failure));
    }
  }

  /** Gives a function that waits before the next try, or throws if there should be none. */
  #outage({ signal, patienceMs = 0, waitsForRoom }: Patient): (failure: unknown) => Promise<void> {
    let since: number | undefined;
    let delayMs = FIRST_DELAY_MS;
    let refreshes = 0;
    return async (failure) => {
      signal?.throwIfAborted();
      const error = new CallError(failure);
      if (error.reason !== ErrorReason.UNSPECIFIED) this.#hasAnswered = true;
      if (error.reason === ErrorReason.BUDGET_SPENT) throw new BudgetError(failure);
      if (error.reason === ErrorReason.TOKEN_EXPIRED && this.#canRefresh && refreshes++ < MAX_REFRESHES)
        return;
      since ??= performance.now();
      const limitMs = this.#hasAnswered ? this.#limits.outageMs : this.#limits.connectMs;
      const isPassing = isTransient(error) || (waitsForRoom && error.reason === ErrorReason.LIMIT_REACHED);
      if (!isPassing || performance.now() - since >= Math.max(limitMs, patienceMs)) throw error;
      await sleep(delayMs * (0.5 + Math.random() / 2), signal);
      signal?.throwIfAborted();
      delayMs = Math.min(delayMs * 2, MAX_DELAY_MS);
    };
  }
}

export function actorHeader({ actor }: CallOptions): HeadersInit {
  return actor === undefined ? {} : { [ACTOR]: encodeURIComponent(actor) };
}

export function heartbeatOf({ kind }: SubscribeResponse): Duration | undefined {
  return kind.case === "caughtUp" ? kind.value.heartbeatInterval : undefined;
}

/** Passes an abort on, until the returned function is called. */
export function forwardAbort(signal: AbortSignal | undefined, to: AbortController): () => void {
  const abort = () => to.abort(signal?.reason);
  if (signal?.aborted) abort();
  signal?.addEventListener("abort", abort);
  return () => signal?.removeEventListener("abort", abort);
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
