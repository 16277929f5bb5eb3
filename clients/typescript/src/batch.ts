import { Code } from "@connectrpc/connect";
import { Bell } from "./bell.js";
import type { Calls } from "./calls.js";
import type { SessionOptions } from "./client.js";
import { type CallOptions, type Connection, newId } from "./connection.js";
import { CallError, hasReason, isTransient, RewakeError } from "./errors.js";
import { followFeed } from "./feed.js";
import { promptRequest } from "./inputs.js";
import { Job, type JobOptions } from "./job.js";
import type { Handlers } from "./requests.js";
import type { Schema } from "./schema.js";
import type { PromptOptions, Session } from "./session.js";
import { resultOf, type TurnResult } from "./turn.js";
import { Delivery, ErrorReason, NoticeKind } from "./v1.js";

export interface BatchPrompt extends Pick<
  PromptOptions<unknown>,
  "inputId" | "files" | "agentMentions" | "skills"
> {
  text: string;
  /** The session to create or open. With its `id` and an `inputId`, a second run picks up the first one's answer. */
  session?: Omit<SessionOptions, keyof Handlers | keyof CallOptions>;
}

export interface BatchOptions<Output> extends JobOptions, CallOptions {
  /** How many prompts may have been sent whose results you have not taken. The default is 100. */
  maxInFlight?: number;
  /** The shape of each answer. */
  outputSchema?: Schema<Output>;
}

export type BatchResult<Item, Output> = {
  /** The prompt as you gave it. */
  item: Item;
  /** Empty if the session was to be new, and was refused. */
  sessionId: string;
  inputId: string;
} & ((TurnResult<Output> & { error?: undefined }) | { error: RewakeError });

const KINDS = [
  NoticeKind.INPUT_ENDED,
  NoticeKind.INPUT_DISARMED,
  NoticeKind.REQUEST_OPENED,
  NoticeKind.REQUEST_CLOSED,
  NoticeKind.SESSION_QUARANTINED,
  NoticeKind.SESSION_DELETED,
];
const MAX_IN_FLIGHT = 10_000;

/** Sends many prompts, and learns of their ends from one stream of the feed. */
export class Batch<Item extends string | BatchPrompt, Output> {
  readonly #connection: Connection;
  readonly #calls: Calls;
  readonly #open: (options: SessionOptions) => Promise<Session>;
  readonly #options: BatchOptions<Output>;
  readonly #maxInFlight: number;
  readonly #stopped = new AbortController();
  /** One for each prompt under way, since Node warns of a signal that has many listeners. */
  readonly #running = new Set<AbortController>();
  /** By session. */
  readonly #jobs = new Map<string, Set<Job>>();
  readonly #results: BatchResult<Item, Output>[] = [];
  readonly #forReader = new Bell();
  readonly #forSender = new Bell();
  #hasSentAll = false;
  /** The last of the prompts that stand in line for one of an end user's turns. */
  #lastInLine: Promise<unknown> | undefined;

  constructor(
    connection: Connection,
    calls: Calls,
    open: (options: SessionOptions) => Promise<Session>,
    options: BatchOptions<Output>,
  ) {
    const { maxInFlight = 100 } = options;
    if (!Number.isInteger(maxInFlight) || maxInFlight < 1 || maxInFlight > MAX_IN_FLIGHT)
      throw new RangeError(`maxInFlight must be a whole number from 1 to ${MAX_IN_FLIGHT}`);
    this.#connection = connection;
    this.#calls = calls;
    this.#open = open;
    this.#options = options;
    this.#maxInFlight = maxInFlight;
  }

  async *run(items: Iterable<Item> | AsyncIterable<Item>): AsyncGenerator<BatchResult<Item, Output>, void> {
    // Each of its characters would become a prompt.
    if (typeof items === "string") throw new TypeError("a batch takes a list of prompts, and not one string");
    const { signal } = this.#options;
    signal?.throwIfAborted();
    const abort = () => this.#stop(signal?.reason);
    signal?.addEventListener("abort", abort);
    this.#follow(() => void this.#send(items).catch(this.#stop)).catch(this.#stop);
    try {
      for (;;) {
        signal?.throwIfAborted();
        const result = this.#results.shift();
        if (result) {
          this.#forSender.ring();
          yield result;
          continue;
        }
        this.#stopped.signal.throwIfAborted();
        if (this.#hasSentAll && this.#running.size === 0) return;
        await this.#forReader.wait();
      }
    } finally {
      signal?.removeEventListener("abort", abort);
      this.#stop();
    }
  }

  readonly #stop = (reason?: unknown): void => {
    this.#stopped.abort(reason);
    for (const running of this.#running) running.abort();
    this.#forReader.ring();
    this.#forSender.ring();
  };

  /** From the call of `onOpen` on, no notice can be missed. */
  async #follow(onOpen: () => void): Promise<void> {
    const query = { fromNow: true, kinds: KINDS };
    let isOpen = false;
    for await (const { notices } of followFeed(this.#connection, query, { signal: this.#stopped.signal })) {
      if (!isOpen) onOpen();
      isOpen = true;
      for (const notice of notices) {
        for (const id of [notice.sessionId, notice.rootSessionId])
          this.#jobs.get(id)?.forEach((job) => job.notice(notice));
      }
    }
  }

  async #send(items: Iterable<Item> | AsyncIterable<Item>): Promise<void> {
    const { signal } = this.#stopped;
    for await (const item of items) {
      signal.throwIfAborted();
      this.#start(item).catch(this.#stop);
      while (this.#running.size + this.#results.length >= this.#maxInFlight && !signal.aborted)
        await this.#forSender.wait();
      signal.throwIfAborted();
    }
    this.#hasSentAll = true;
    this.#forReader.ring();
  }

  async #start(item: Item): Promise<void> {
    const prompt: BatchPrompt = typeof item === "string" ? { text: item } : item;
    const ids = { sessionId: prompt.session?.id ?? "", inputId: prompt.inputId || newId("msg") };
    const running = new AbortController();
    const { signal } = running;
    this.#running.add(running);
    let end;
    try {
      const { tools, actor } = this.#options;
      const session = await this.#open({ ...prompt.session, tools, actor, signal });
      ids.sessionId = session.id;
      end = await this.#ask(session, { ...prompt, inputId: ids.inputId }, signal);
    } catch (error) {
      if (!concernsOnePrompt(error)) throw error;
      end = { error };
    }
    this.#running.delete(running);
    this.#results.push({ item, ...ids, ...end });
    this.#forReader.ring();
  }

  async #ask(
    session: Session,
    { text, inputId, files, agentMentions, skills, session: given }: BatchPrompt & { inputId: string },
    signal: AbortSignal,
  ): Promise<TurnResult<Output>> {
    const { outputSchema, actor } = this.#options;
    const ids = { sessionId: session.id, inputId };
    const job = new Job(this.#connection, this.#calls, ids, { ...this.#options, signal });
    const jobs = this.#jobs.get(session.id) ?? new Set();
    this.#jobs.set(session.id, jobs.add(job));
    try {
      // Queued, so that two prompts to one session get an answer each.
      const delivery = Delivery.QUEUE;
      const options = { inputId, files, agentMentions, skills, outputSchema, delivery };
      const request = promptRequest(session.id, text, options);
      await this.#inTurn((waitsForRoom) =>
        this.#connection.call((stub, call) => stub.prompt(request, call), { actor, signal, waitsForRoom }),
      );
      // A session that was there before may have had its notices before.
      if (given?.id) job.wake();
      return await resultOf(await job.answer(), outputSchema);
    } finally {
      jobs.delete(job);
      if (jobs.size === 0) this.#jobs.delete(session.id);
    }
  }

  /** Of the prompts that meet a limit, only the first in line keeps trying. */
  async #inTurn(send: (waitsForRoom: boolean) => Promise<unknown>): Promise<unknown> {
    try {
      if (!this.#lastInLine) return await send(false);
    } catch (error) {
      if (!hasReason(error, [ErrorReason.LIMIT_REACHED])) throw error;
    }
    const sent = Promise.allSettled([this.#lastInLine]).then(() => send(true));
    this.#lastInLine = sent;
    return sent.finally(() => {
      if (this.#lastInLine === sent) this.#lastInLine = undefined;
    });
  }
}

/** A bad key, or an outage that has lasted too long, would fail all the others too. */
function concernsOnePrompt(error: unknown): error is RewakeError {
  if (error instanceof CallError && (isTransient(error) || error.code === Code.Unauthenticated)) return false;
  return error instanceof RewakeError && !hasReason(error, [ErrorReason.PERMISSION_DENIED]);
}
