import { Bell } from "./bell.js";
import type { Calls } from "./calls.js";
import type { Connection } from "./connection.js";
import { cancelled, hasReason, quarantined, ReplyNeededError, TurnError } from "./errors.js";
import { type Handlers, markClosed, serve } from "./requests.js";
import { findTool } from "./tools.js";
import * as v1 from "./v1.js";

export interface JobOptions extends Handlers {
  /** Waits for somebody else to reply to a request that no handler takes, in place of a `ReplyNeededError`. */
  waitForReplies?: boolean;
}

/** Not all has a notice: a claim lapses without one, and an erasure removes its subject's. */
const LOOK_AGAIN_MS = 30_000;
const GONE = [v1.ErrorReason.SESSION_NOT_FOUND, v1.ErrorReason.SESSION_QUARANTINED];

/** Sees one input of a batch to its end. A notice may be stale, so it only makes the job look at the input. */
export class Job {
  readonly #connection: Connection;
  readonly #calls: Calls;
  readonly #ids: { sessionId: string; inputId: string };
  readonly #options: JobOptions;
  readonly #signal: AbortSignal;
  readonly #bell = new Bell();
  /** By id, the requests that a tool or a handler is at. */
  readonly #serving = new Map<string, v1.Request>();
  /** The approvals and questions that the handlers have had their turn at. */
  readonly #offered = new Set<string>();
  #failure: { error: unknown } | undefined;

  constructor(
    connection: Connection,
    calls: Calls,
    ids: { sessionId: string; inputId: string },
    options: JobOptions & { signal: AbortSignal },
  ) {
    this.#connection = connection;
    this.#calls = calls;
    this.#ids = ids;
    this.#options = options;
    this.#signal = options.signal;
    options.signal.addEventListener("abort", () => this.wake());
  }

  wake(): void {
    this.#bell.ring();
  }

  /** Takes a notice of the job's session, or of one below it. */
  notice({ kind, inputId, requestId, sessionId }: v1.Notice): void {
    if (kind === v1.NoticeKind.REQUEST_CLOSED) {
      this.#close(({ id }) => id === requestId);
      return;
    }
    if (kind === v1.NoticeKind.SESSION_DELETED) this.#close((request) => request.sessionId === sessionId);
    const isAboutInput = kind === v1.NoticeKind.INPUT_ENDED || kind === v1.NoticeKind.INPUT_DISARMED;
    if (!isAboutInput || inputId === this.#ids.inputId) this.wake();
  }

  async answer(): Promise<v1.Message> {
    try {
      for (;;) {
        await this.#bell.wait(LOOK_AGAIN_MS);
        this.#signal.throwIfAborted();
        if (this.#failure) throw this.#failure.error;
        const answer = await this.#readAnswer();
        if (answer) return answer;
        const obstacle = await this.#attend();
        if (!obstacle) continue;
        // The input may have ended meanwhile, and what was found be in the way of the session's next one.
        const late = await this.#readAnswer();
        if (late) return late;
        throw obstacle;
      }
    } catch (error) {
      if (hasReason(error, [v1.ErrorReason.SESSION_NOT_FOUND])) this.#close(() => true);
      throw error;
    }
  }

  /** Undefined while the input is under way. Wait would tell the same, but it counts as a subscription. */
  async #readAnswer(): Promise<v1.Message | undefined> {
    const options = { signal: this.#signal };
    const input = await this.#connection.call((stub, call) => stub.getInput(this.#ids, call), options);
    const { state, error, answerMessageId: messageId } = input;
    if (state === v1.InputState.FAILED) throw new TurnError(v1.Outcome.FAILED, error);
    if (state === v1.InputState.INTERRUPTED) throw new TurnError(v1.Outcome.INTERRUPTED, error);
    if (state === v1.InputState.CANCELLED) throw cancelled();
    if (state === v1.InputState.DISARMED) {
      const message = "the input was stopped before it ran";
      throw new TurnError(v1.Outcome.INTERRUPTED, { reason: v1.ErrorReason.INTERRUPTED, message });
    }
    if (state !== v1.InputState.ANSWERED) return undefined;
    const request = { sessionId: this.#ids.sessionId, messageId };
    return this.#connection.call((stub, call) => stub.getMessage(request, call), options);
  }

  /** Serves the open requests, and says what stops the input until somebody acts. */
  async #attend(): Promise<TurnError | undefined> {
    const { sessionId } = this.#ids;
    const options = { signal: this.#signal };
    const session = await this.#connection.call(
      (stub, call) => stub.getSession({ sessionId }, call),
      options,
    );
    if (session.status === v1.SessionStatus.QUARANTINED) return quarantined(session.quarantineReason);
    // A handler that returns while the list is on its way may have closed a request that is in it.
    const offered = new Set(this.#offered);
    const requests = this.#connection.pages(
      (pageToken) => (stub, call) =>
        stub.listRequests({ sessionId, state: v1.RequestState.OPEN, pageToken }, call),
      (page) => page.requests,
      options,
    );
    const waitsForChild = session.tasks.some((task) => !task.background);
    const unanswered = [];
    for await (const request of requests) {
      if (request.claimed || request.kind === v1.RequestKind.POOL_TOOL) continue;
      if (!offered.has(request.id) && this.#serve(request)) continue;
      if (request.sessionId === sessionId || waitsForChild) unanswered.push(request);
    }
    // A job that ended now would not serve the requests that follow from those that it is at.
    if (this.#options.waitForReplies || this.#serving.size > 0) return undefined;
    return unanswered.length > 0 ? new ReplyNeededError(unanswered) : undefined;
  }

  /** False if the request is a call to a tool that is not here. */
  #serve(request: v1.Request): boolean {
    if (this.#serving.has(request.id) || this.#offered.has(request.id)) return true;
    let work;
    if (request.kind === v1.RequestKind.CLIENT_TOOL) {
      const tool = findTool(this.#options.tools ?? {}, request.tool);
      if (!tool) return false;
      work = this.#calls.run({ sessionId: request.sessionId, requestId: request.id }, tool);
    } else {
      work = serve(this.#connection, request, this.#options).finally(() => this.#offered.add(request.id));
    }
    this.#serving.set(request.id, request);
    void work
      .catch((error: unknown) => {
        if (!hasReason(error, GONE)) this.#failure = { error };
      })
      .finally(() => {
        this.#serving.delete(request.id);
        this.wake();
      });
    return true;
  }

  #close(isClosed: (request: v1.Request) => boolean): void {
    for (const request of [...this.#serving.values()].filter(isClosed)) {
      markClosed(request);
      // A handler that ignores its signal must not hold the job up.
      this.#serving.delete(request.id);
      this.wake();
    }
  }
}
