import type { DescMessage, MessageInitShape } from "@bufbuild/protobuf";
import type { Calls } from "./calls.js";
import { type Abortable, type Connection, newId } from "./connection.js";
import { hasReason, TurnError } from "./errors.js";
import { follow } from "./follow.js";
import type { Handlers } from "./requests.js";
import { type Schema, schemaText } from "./schema.js";
import { type Entry, Transcript } from "./transcript.js";
import { quarantined, Turn } from "./turn.js";
import * as v1 from "./v1.js";

/** A request's fields, without those that the client fills in. */
export type Fields<Desc extends DescMessage, Filled extends string = never> = Omit<
  Extract<MessageInitShape<Desc>, { $typeName?: undefined }>,
  "$typeName" | "$unknown" | "pageToken" | Filled
>;

export interface PromptOptions<Output> extends Abortable {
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

export interface Idempotent extends Abortable {
  /** Made for you when unset. Set it to repeat the call safely after your own process has restarted. */
  idempotencyKey?: string;
}

export interface SessionUpdate {
  messages: readonly Entry[];
  /** The open requests, children's too. One that is `claimed`, or of the kind `POOL_TOOL`, needs no reply. */
  requests: readonly v1.Request[];
  /** Whether a turn is under way. */
  isBusy: boolean;
  /** Why the last turn ended without an answer, or why the session is quarantined. */
  error?: TurnError;
  /** Set while a spent budget stops the session or one below it. The message names the budget. */
  overBudget: v1.Error | undefined;
}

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

  constructor(connection: Connection, calls: Calls, id: string, handlers: Handlers) {
    this.id = id;
    this.#connection = connection;
    this.#calls = calls;
    this.#handlers = handlers;
  }

  /** Returns once the input is durable. It is recorded once, however often it has to be sent. */
  async prompt<Output = undefined>(text: string, options: PromptOptions<Output> = {}): Promise<Turn<Output>> {
    const { inputId, files, outputSchema: schema, delivery, resume, agentMentions, skills } = options;
    const prompt = { text, files, agentMentions, skills, outputSchema: schema && schemaText(schema) };
    const request = { sessionId: this.id, inputId: inputId || newId("msg"), prompt, delivery, resume };
    const receipt = await this.#connection.call((stub, call) => stub.prompt(request, call), options);
    return new Turn(receipt.inputId, (reading) => this.#follow(receipt.admittedSeq, reading), schema);
  }

  /** Prompts and returns the answer: its text, or its value if there is an `outputSchema`. */
  async ask<Output = string>(text: string, options: PromptOptions<Output> = {}): Promise<Output> {
    const result = await (await this.prompt(text, options)).result(options);
    return options.outputSchema ? result.output : (result.text as Output);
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
    return new Turn(input.id, (reading) => this.#follow(input.admittedSeq, reading), options.outputSchema);
  }

  /** Gives the whole conversation, now and after each change, and serves its requests. It never ends. */
  async *watch(options: Abortable = {}): AsyncGenerator<SessionUpdate, void> {
    const transcript = new Transcript();
    let isBusy = false;
    let error: TurnError | undefined;
    for await (const { item, isLive, requests, overBudget } of this.#follow(0n, options)) {
      if (item.case === "delta") transcript.delta(item.value);
      if (item.case === "event") {
        transcript.event(item.value);
        const { case: name, value } = item.value.kind;
        if (name === "inputPromoted" || name === "stepStarted") [isBusy, error] = [true, undefined];
        if (name === "turnEnded" || name === "forked") isBusy = false;
        if (name === "turnEnded" && value.outcome !== v1.Outcome.ANSWERED)
          error = new TurnError(value.outcome, value.error);
        if (name === "quarantined") error = quarantined(value.reason);
      }
      if (isLive) yield { messages: transcript.entries, requests, isBusy, error, overBudget };
    }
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
  async retryTurn(options: { lastSeq?: bigint } & Abortable = {}): Promise<boolean> {
    const request = { sessionId: this.id, lastSeq: options.lastSeq, idempotencyKey: newId("idem") };
    return (await this.#connection.call((stub, call) => stub.retryTurn(request, call), options)).retried;
  }

  /** Copies the history up to a message, or all of it. The fork has this session's handlers. */
  async fork(options: { id?: string; messageId?: string } & Abortable = {}): Promise<Session> {
    const request = {
      sessionId: this.id,
      messageId: options.messageId,
      forkSessionId: options.id || newId("ses"),
    };
    const fork = await this.#connection.call((stub, call) => stub.forkSession(request, call), options);
    return new Session(this.#connection, this.#calls, fork.id, this.#handlers);
  }

  /** Erases the session. That it is gone already is no error, since a retry cannot tell who erased it. */
  async delete(options?: Abortable): Promise<void> {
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

  #follow(afterSeq: bigint, options: Abortable) {
    const from = { sessionId: this.id, afterSeq, handlers: this.#handlers };
    return follow(this.#connection, this.#calls, from, options);
  }
}
