import { Bell } from "./bell.js";
import type { Abortable, Connection } from "./connection.js";
import { hasReason, quarantined, TurnError } from "./errors.js";
import type { Followed, Source } from "./follow.js";
import { type Entry, type PendingInput, Transcript } from "./transcript.js";
import * as v1 from "./v1.js";

export interface WatchOptions extends Abortable {
  /** How many messages to start with, and to add with each `loadEarlier`. The default is 100, and `Infinity` is all. */
  last?: number;
}

export interface SessionUpdate {
  /** The last messages, oldest first. */
  messages: readonly Entry[];
  /** The inputs that the model has not seen, oldest first. One moves to `messages` under the same id. */
  pending: readonly PendingInput[];
  /** The open requests, children's too. One that is `claimed`, or of the kind `POOL_TOOL`, needs no reply. */
  requests: readonly v1.Request[];
  /** Whether a turn is under way. */
  isBusy: boolean;
  /** Why the last turn ended without an answer, or why the session is quarantined. */
  error?: TurnError;
  /** Set while a spent budget stops the session or one below it. The message names the budget. */
  overBudget: v1.Error | undefined;
  /** Whether there may be messages before these. */
  hasEarlier: boolean;
  /** Fetches some of them. The next update has them. */
  loadEarlier: () => Promise<void>;
}

const DEFAULT_LAST = 100;
const MAX_PAGE_SIZE = 1000;

/** The end of a conversation, read from lists and then kept current by events. */
export class View {
  readonly #connection: Connection;
  readonly #sessionId: string;
  readonly #last: number;
  readonly #options: Abortable;
  readonly #transcript = new Transcript();
  readonly #bell = new Bell();
  #isBusy = false;
  #error: TurnError | undefined;
  /** The token for the page before the oldest message, or "" if there is none. */
  #earlier = "";
  #loading: Promise<unknown> | undefined;

  constructor(connection: Connection, sessionId: string, { last = DEFAULT_LAST, signal }: WatchOptions) {
    if (!(last >= 1 && Math.floor(last) === last))
      throw new RangeError("last must be a whole number from 1, or Infinity");
    this.#connection = connection;
    this.#sessionId = sessionId;
    this.#last = last;
    this.#options = { signal };
  }

  async *updates(
    follow: (source: Source, options: Abortable) => AsyncGenerator<Followed, void>,
  ): AsyncGenerator<SessionUpdate, void> {
    const stop = new AbortController();
    const signal = AbortSignal.any([stop.signal, this.#options.signal ?? []].flat());
    const items = follow(await this.#start(), { signal });
    try {
      for (let followed: Followed | undefined; ;) {
        const next = { item: items.next(), isThere: false };
        const arrive = () => {
          next.isThere = true;
          this.#bell.ring();
        };
        next.item.then(arrive, arrive);
        // The bell also rings for earlier messages, which must show although the session is silent.
        for (;;) {
          await this.#bell.wait();
          if (next.isThere) break;
          if (followed?.isLive) yield this.#update(followed);
        }
        const { done, value } = await next.item;
        if (done) return;
        followed = value;
        if (value.item.case === "delta") this.#transcript.delta(value.item.value);
        if (value.item.case === "event") await this.#event(value.item.value);
        if (value.isLive) yield this.#update(value);
      }
    } finally {
      stop.abort();
      await items.return();
    }
  }

  #update({ requests, overBudget }: Followed): SessionUpdate {
    return {
      messages: this.#transcript.entries.filter(hasContent),
      pending: this.#transcript.pending.filter(hasContent),
      requests,
      isBusy: this.#isBusy,
      error: this.#error,
      overBudget,
      hasEarlier: this.#earlier !== "",
      loadEarlier: this.#loadEarlier,
    };
  }

  readonly #loadEarlier = async (): Promise<void> => {
    if (!this.#earlier) return;
    await (this.#loading ??= this.#load().finally(() => (this.#loading = undefined)));
    this.#bell.ring();
  };

  /** What is read after the messages may be ahead of them. The events in between are replayed before any update. */
  async #start(): Promise<Source> {
    const sessionId = this.#sessionId;
    const afterSeq = await this.#load();
    const [session] = await Promise.all([
      this.#connection.call((stub, call) => stub.getSession({ sessionId }, call), this.#options),
      this.#loadPending(),
    ]);
    const { status, lastOutcome } = session;
    const isIdle = status === v1.SessionStatus.IDLE;
    this.#isBusy = this.#transcript.hasOpenStep || (!isIdle && (await this.#isLastInputUnderWay()));
    if (status === v1.SessionStatus.QUARANTINED) this.#error = quarantined(session.quarantineReason);
    else if (!this.#isBusy && (lastOutcome === v1.Outcome.FAILED || lastOutcome === v1.Outcome.INTERRUPTED))
      this.#error = new TurnError(lastOutcome, session.lastError);
    return {
      items: (options) => this.#connection.subscribe({ sessionId, afterSeq, deltas: true }, options),
      hasOlderRequests: !isIdle || session.tasks.length > 0,
      outage: session.outage,
    };
  }

  /** Adds the messages before the oldest, and says how far into the log the newest of them reaches. */
  async #load(): Promise<bigint> {
    const messages: v1.Message[] = [];
    let pageToken = this.#earlier;
    let lastSeq: bigint | undefined;
    do {
      const pageSize = Math.min(this.#last - messages.length, MAX_PAGE_SIZE);
      const request = { sessionId: this.#sessionId, newestFirst: true, pageSize, pageToken };
      const page = await this.#connection.call(
        (stub, call) => stub.listMessages(request, call),
        this.#options,
      );
      messages.push(...page.messages.filter(({ kind }) => kind.case === "user" || kind.case === "assistant"));
      lastSeq ??= page.lastSeq;
      pageToken = page.nextPageToken;
    } while (pageToken && messages.length < this.#last);
    this.#transcript.prepend(messages.reverse());
    this.#earlier = pageToken;
    return lastSeq;
  }

  async #loadPending(): Promise<void> {
    const filter = { sessionId: this.#sessionId, pendingOnly: true };
    const inputs = this.#connection.pages(
      (pageToken) => (stub, call) => stub.listInputs({ ...filter, pageToken }, call),
      (page) => page.inputs,
      this.#options,
    );
    for await (const input of inputs) this.#transcript.input(input);
  }

  /** The status cannot tell: a session also runs to compact, and is due before a turn that may never start. */
  async #isLastInputUnderWay(): Promise<boolean> {
    const last = this.#transcript.entries.findLast(
      ({ role, source }) => role === "user" && source !== v1.Source.VALIDATION,
    );
    return last !== undefined && (await this.#findInput(last.id))?.state === v1.InputState.PROMOTED;
  }

  async #event(event: v1.Event): Promise<void> {
    const { case: name, value } = event.kind;
    if (name === "inputPromoted" && !this.#transcript.pending.some(({ id }) => id === value.inputId)) {
      const input = await this.#findInput(value.inputId);
      if (input) this.#transcript.input(input);
    }
    this.#transcript.event(event);
    if (name === "inputPromoted" || name === "stepStarted") [this.#isBusy, this.#error] = [true, undefined];
    if (name === "rewound") [this.#isBusy, this.#error] = [false, undefined];
    if (name === "turnEnded") {
      this.#isBusy = false;
      this.#error =
        value.outcome === v1.Outcome.ANSWERED ? undefined : new TurnError(value.outcome, value.error);
    }
    if (name === "quarantined") this.#error = quarantined(value.reason);
    if (name === "quarantineLifted" && this.#error?.outcome === v1.Outcome.QUARANTINED)
      this.#error = undefined;
  }

  /** A message that a fork has copied has no input there. */
  async #findInput(inputId: string): Promise<v1.Input | undefined> {
    const ids = { sessionId: this.#sessionId, inputId };
    try {
      return await this.#connection.call((stub, call) => stub.getInput(ids, call), this.#options);
    } catch (error) {
      if (hasReason(error, [v1.ErrorReason.INPUT_NOT_FOUND])) return undefined;
      throw error;
    }
  }
}

/** An end user is not given the text that Rewake itself writes to the model. */
function hasContent({ text, source }: { text: string; source: v1.Source }): boolean {
  return text !== "" || source === v1.Source.USER || source === v1.Source.UNSPECIFIED;
}
