import type { DescMessage, MessageInitShape } from "@bufbuild/protobuf";
import type { Calls } from "./calls.js";
import { type Abortable, type CallOptions, type Connection, newId } from "./connection.js";
import { hasReason, RewakeError } from "./errors.js";
import { follow, type Source } from "./follow.js";
import { admitted, type Admitted, promptRequest, type Submission, submit } from "./inputs.js";
import type { Handlers } from "./requests.js";
import type { Schema } from "./schema.js";
import { answerOf, Turn } from "./turn.js";
import * as v1 from "./v1.js";
import { type SessionUpdate, View, type WatchOptions } from "./view.js";

/** A request's fields, without those that the client fills in. */
export type Fields<Desc extends DescMessage, Filled extends string = never> = Omit<
  Extract<MessageInitShape<Desc>, { $typeName?: undefined }>,
  "$typeName" | "$unknown" | "pageToken" | Filled
>;

export interface PromptOptions<Output> extends CallOptions {
  /** Made for you when unset. Set it to get the same turn again after your own process has restarted. */
  inputId?: string;
  files?: Fields<typeof v1.FileSchema, "attachmentId" | "sizeBytes">[];
  /** The shape of the answer. */
  outputSchema?: Schema<Output>;
  delivery?: v1.Delivery;
  /** False records the input and starts nothing. */
  resume?: boolean;
  agentMentions?: string[];
  /** The names of the agent's skills to load with the prompt. */
  skills?: string[];
}

export interface Idempotent extends CallOptions {
  /** Made for you when unset. Set it to repeat the call safely after your own process has restarted. */
  idempotencyKey?: string;
}

export type RegenerateOptions<Output> = Omit<PromptOptions<Output>, "files" | "agentMentions" | "skills">;

export interface SessionTree {
  session: v1.Session;
  /** Oldest first. Each one's `session.caller.callId` names the call that made it. */
  children: SessionTree[];
}

/** A conversation. Get one from `Rewake.session`. */
export class Session {
  readonly id: string;
  readonly #connection: Connection;
  readonly #calls: Calls;
  readonly #handlers: Handlers;
  #create: Submission["create"];

  /** With `create`, its next prompt creates it. */
  constructor(
    connection: Connection,
    calls: Calls,
    id: string,
    handlers: Handlers,
    create?: Submission["create"],
  ) {
    this.id = id;
    this.#connection = connection;
    this.#calls = calls;
    this.#handlers = handlers;
    this.#create = create;
  }

  /** Returns once the input is durable. It is recorded once, however often it has to be sent. */
  async prompt<Output = undefined>(text: string, options: PromptOptions<Output> = {}): Promise<Turn<Output>> {
    return this.#submit(promptRequest(this.id, text, options), options);
  }

  /** Prompts and returns the answer: its text, or its value if there is an `outputSchema`. */
  async ask<Output = string>(text: string, options: PromptOptions<Output> = {}): Promise<Output> {
    return answerOf(await this.prompt(text, options), options);
  }

  /** Prompts in place of an earlier message, which leaves the conversation with all that followed it. */
  async edit<Output = undefined>(
    messageId: string,
    text: string,
    options: PromptOptions<Output> = {},
  ): Promise<Turn<Output>> {
    return this.#replace(messageId, text, options);
  }

  /** Asks for another answer to a prompt, by default the last. An answer's id stands for its prompt. */
  async regenerate<Output = undefined>(
    messageId?: string,
    options: RegenerateOptions<Output> = {},
  ): Promise<Turn<Output>> {
    if (messageId === undefined && options.inputId) {
      // On a repeat, the last prompt is another one than the first time.
      try {
        return await this.turn(options.inputId, options);
      } catch (error) {
        if (!hasReason(error, [v1.ErrorReason.INPUT_NOT_FOUND])) throw error;
      }
    }
    return this.#replace(messageId ?? (await this.#lastPromptId(options)), undefined, options);
  }

  /** Finds the turn of an earlier prompt, finished or not. */
  async turn<Output = unknown>(
    inputId: string,
    options: Pick<PromptOptions<Output>, "outputSchema" | "signal"> = {},
  ): Promise<Turn<Output>> {
    const input = await this.#connection.call(
      (stub, call) => stub.getInput({ sessionId: this.id, inputId }, call),
      options,
    );
    return this.#turn(admitted(this.#connection, this.id, { ...input, inputId }), options.outputSchema);
  }

  /** Gives the end of the conversation, now and after each change, and serves its requests. It never ends. */
  async *watch(options: WatchOptions = {}): AsyncGenerator<SessionUpdate, void> {
    yield* new View(this.#connection, this.id, options).updates(this.#follow);
  }

  /** Gives every event after `afterSeq` once and in order, through outages. It never ends. */
  subscribe({
    afterSeq = 0n,
    deltas = false,
    signal,
  }: { afterSeq?: bigint; deltas?: boolean } & Abortable = {}) {
    return this.#connection.subscribe({ sessionId: this.id, afterSeq, deltas }, { signal });
  }

  get(options?: Abortable): Promise<v1.Session> {
    return this.#connection.call((stub, call) => stub.getSession({ sessionId: this.id }, call), options);
  }

  /** Sets the title, or changes labels. */
  update(
    changes: Fields<typeof v1.UpdateSessionRequestSchema, "sessionId">,
    options?: CallOptions,
  ): Promise<v1.Session> {
    const request = { ...changes, sessionId: this.id };
    return this.#connection.call((stub, call) => stub.updateSession(request, call), options);
  }

  /** Withdraws an input that the model has not seen. */
  cancelInput(inputId: string, options?: CallOptions): Promise<v1.Input> {
    const request = { sessionId: this.id, inputId };
    return this.#connection.call((stub, call) => stub.cancelInput(request, call), options);
  }

  /** Returns the session with all subagents' sessions below it, finished or not. */
  async tree(options?: Abortable): Promise<SessionTree> {
    return this.#tree(await this.get(options), options);
  }

  /** Adds up what the session has used and, unless it is a child itself, all below it. */
  sumUsage(
    filter: Fields<typeof v1.SumUsageRequestSchema, "sessionId"> = {},
    options?: Abortable,
  ): Promise<v1.SumUsageResponse> {
    const request = { ...filter, sessionId: this.id, includeChildren: filter.includeChildren ?? true };
    return this.#connection.call((stub, call) => stub.sumUsage(request, call), options);
  }

  /** Stops the model, the tools and all children. A retry does not stop a later turn. */
  interrupt(options: Idempotent = {}): Promise<v1.Session> {
    const request = { sessionId: this.id, idempotencyKey: options.idempotencyKey || newId("idem") };
    return this.#connection.call((stub, call) => stub.interrupt(request, call), options);
  }

  /** Makes the session run. A retry does not start a later turn. */
  resume(options: Idempotent = {}): Promise<v1.Session> {
    const request = { sessionId: this.id, idempotencyKey: options.idempotencyKey || newId("idem") };
    return this.#connection.call((stub, call) => stub.resume(request, call), options);
  }

  /** Runs a failed last turn again, unless the session has moved past `lastSeq`. Says if it does. */
  async retryTurn(options: { lastSeq?: bigint } & CallOptions = {}): Promise<boolean> {
    const request = { sessionId: this.id, lastSeq: options.lastSeq, idempotencyKey: newId("idem") };
    return (await this.#connection.call((stub, call) => stub.retryTurn(request, call), options)).retried;
  }

  /** Copies the history up to a message, or all of it. The fork has this session's handlers. */
  async fork(options: { id?: string; messageId?: string } & CallOptions = {}): Promise<Session> {
    const request = {
      sessionId: this.id,
      messageId: options.messageId,
      forkSessionId: options.id || newId("ses"),
    };
    const fork = await this.#connection.call((stub, call) => stub.forkSession(request, call), options);
    return new Session(this.#connection, this.#calls, fork.id, this.#handlers);
  }

  /** Erases the session. That it is gone already is no error, since a retry cannot tell who erased it. */
  async delete(options?: CallOptions): Promise<void> {
    try {
      await this.#connection.call((stub, call) => stub.deleteSession({ sessionId: this.id }, call), options);
    } catch (error) {
      if (!hasReason(error, [v1.ErrorReason.SESSION_NOT_FOUND])) throw error;
    }
  }

  messages(filter: Fields<typeof v1.ListMessagesRequestSchema, "sessionId"> = {}, options?: Abortable) {
    return this.#connection.pages(
      (pageToken) => (stub, call) => stub.listMessages({ ...filter, sessionId: this.id, pageToken }, call),
      (page) => page.messages,
      options,
    );
  }

  inputs(filter: Fields<typeof v1.ListInputsRequestSchema, "sessionId"> = {}, options?: Abortable) {
    return this.#connection.pages(
      (pageToken) => (stub, call) => stub.listInputs({ ...filter, sessionId: this.id, pageToken }, call),
      (page) => page.inputs,
      options,
    );
  }

  events(filter: Fields<typeof v1.ListEventsRequestSchema, "sessionId"> = {}, options?: Abortable) {
    return this.#connection.pages(
      (pageToken) => (stub, call) => stub.listEvents({ ...filter, sessionId: this.id, pageToken }, call),
      (page) => page.events,
      options,
    );
  }

  /** Returns the whole content of a file. */
  async readAttachment(attachmentId: string, options?: Abortable): Promise<Uint8Array> {
    let content: Uint8Array | undefined;
    let offset = 0;
    do {
      const request = { sessionId: this.id, attachmentId, offset: BigInt(offset) };
      const piece = await this.#connection.call((stub, call) => stub.readAttachment(request, call), options);
      content ??= new Uint8Array(Number(piece.sizeBytes));
      if (piece.data.length === 0 && offset < content.length) throw new Error("the attachment ended early");
      content.set(piece.data, offset);
      offset += piece.data.length;
    } while (offset < content.length);
    return content;
  }

  async #tree(session: v1.Session, options?: Abortable): Promise<SessionTree> {
    const listed = this.#connection.pages(
      (pageToken) => (stub, call) => stub.listSessions({ callerSessionId: session.id, pageToken }, call),
      (page) => page.sessions,
      options,
    );
    const children = [];
    for await (const child of listed) children.push(await this.#tree(child, options));
    return { session, children: children.reverse() };
  }

  async #lastPromptId(options: Abortable): Promise<string> {
    for await (const { id, kind } of this.messages({ newestFirst: true, pageSize: 10 }, options))
      if (kind.case === "user" && kind.value.source === v1.Source.USER) return id;
    throw new RewakeError("the session has no prompt to answer again", v1.ErrorReason.MESSAGE_NOT_FOUND);
  }

  #replace<Output>(replacesMessageId: string, text: string | undefined, options: PromptOptions<Output>) {
    // Rewake would take it for an ordinary prompt.
    if (!replacesMessageId) throw new TypeError("messageId must not be empty");
    return this.#submit({ ...promptRequest(this.id, text, options), replacesMessageId }, options);
  }

  async #submit<Output>(prompt: Submission["prompt"], options: PromptOptions<Output>): Promise<Turn<Output>> {
    const input = await submit(this.#connection, { prompt, create: this.#create }, options);
    this.#create = undefined;
    return this.#turn(input, options.outputSchema);
  }

  #turn<Output>({ receipt, items }: Admitted, schema?: Schema<Output>): Turn<Output> {
    const source = { items, hasOlderRequests: receipt.waitingOnRequestIds.length > 0 };
    return new Turn(this, receipt.inputId, (options) => this.#follow(source, options), schema);
  }

  readonly #follow = (source: Source, options: Abortable) =>
    follow(
      this.#connection,
      this.#calls,
      { ...source, sessionId: this.id, handlers: this.#handlers },
      options,
    );
}
