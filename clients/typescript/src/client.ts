import { durationFromMs, timestampDate } from "@bufbuild/protobuf/wkt";
import { Batch, type BatchOptions, type BatchPrompt, type BatchResult } from "./batch.js";
import { Calls } from "./calls.js";
import {
  type Abortable,
  type CallOptions,
  Connection,
  type ConnectionOptions,
  type MakeTransport,
  newId,
  sleep,
  type Stub,
} from "./connection.js";
import { RewakeError } from "./errors.js";
import { Feed, type FeedQuery } from "./feed.js";
import { type Handlers, type Reply, sendReply } from "./requests.js";
import { type ScheduleDefinition, scheduleOf } from "./schedules.js";
import { type Fields, type Idempotent, type PromptOptions, Session } from "./session.js";
import { declarations } from "./tools.js";
import { answerOf, type Turn } from "./turn.js";
import * as v1 from "./v1.js";

export interface SessionOptions
  extends Handlers, CallOptions, Fields<typeof v1.CreateSessionRequestSchema, "sessionId" | "clientTools"> {
  /** Made for you when unset. */
  id?: string;
}

export interface FirstPromptOptions<Output> extends PromptOptions<Output> {
  /** The session to create or open, with its tools and handlers. */
  session?: Omit<SessionOptions, keyof CallOptions>;
}

export interface TokenOptions extends Fields<typeof v1.CreateTokenRequestSchema, "subject" | "lifetime"> {
  /** The end user. */
  subject: string;
  /** From a second to a day. The default is 15 minutes. */
  lifetimeMs?: number;
}

export interface Conditional extends CallOptions {
  /** Fails with `REVISION_CONFLICT` unless this is the newest revision. `0n` means that there must be no agent. */
  expectedRevision?: bigint;
}

export interface BudgetKey {
  scope: v1.BudgetScope;
  /** The session's id or the subject. */
  id?: string;
  /** When the count starts again. Never, when unset. */
  period?: v1.BudgetPeriod;
  /** For an operator who changes another tenant's own budget. */
  tenant?: string;
}

export interface BudgetLimits {
  tokens?: bigint;
  /** A decimal such as `"12.50"`. */
  cost?: string;
}

const ERASURE_POLL_MS = 500;

/** What `Rewake` is on every platform. */
export class Client {
  protected readonly connection: Connection;
  protected readonly calls: Calls;

  protected constructor(options: ConnectionOptions, makeTransport: MakeTransport, claimant = "") {
    this.connection = new Connection(v1.Admission, options, makeTransport);
    this.calls = new Calls(this.connection, claimant);
  }

  /** The generated stub, with the key and the actor, and with neither retries nor typed errors. */
  get stub(): Stub {
    return this.connection.stub;
  }

  /** Ends all calls and streams, and aborts the tools that are running. Turns go on. Later calls throw. */
  close(): void {
    this.connection.close();
    this.calls.close();
  }

  /** Makes any unary call with retries and typed errors. The call must be safe to repeat. */
  call<T>(call: (stub: Stub, options: Abortable) => Promise<T>, options?: CallOptions): Promise<T> {
    return this.connection.call(call, options);
  }

  /** Creates a session, or opens the one with this id. Of its settings, only `tools` then replaces the old. */
  async session(options: SessionOptions = {}): Promise<Session> {
    const { create, handlers } = creation(options);
    await this.call((stub, call) => stub.createSession(create, call), options);
    const { sessionId, clientTools } = create;
    if (options.id && options.tools)
      await this.call((stub, call) => stub.setClientTools({ sessionId, clientTools }, call), options);
    return this.attach(sessionId, handlers);
  }

  /** Creates or opens a session and prompts it, in one call. The turn has the `session`. */
  async prompt<Output = undefined>(
    text: string,
    options: FirstPromptOptions<Output> = {},
  ): Promise<Turn<Output>> {
    const { session = {}, signal, actor } = options;
    // Only a call of its own replaces the tools of a session that exists.
    if (session.id && session.tools)
      return (await this.session({ ...session, signal, actor })).prompt(text, options);
    const { create, handlers } = creation(session);
    return new Session(this.connection, this.calls, create.sessionId, handlers, create).prompt(text, options);
  }

  /** Does the same, and returns the answer: its text, or its value if there is an `outputSchema`. */
  async ask<Output = string>(text: string, options: FirstPromptOptions<Output> = {}): Promise<Output> {
    return answerOf(await this.prompt(text, options), options);
  }

  /** Makes a short-lived token that reaches only one end user's sessions. */
  async createToken(
    { lifetimeMs, ...fields }: TokenOptions,
    options?: CallOptions,
  ): Promise<{ token: string; expireTime: Date }> {
    if (lifetimeMs !== undefined && !Number.isSafeInteger(lifetimeMs))
      throw new RangeError("lifetimeMs must be a whole number");
    const request = {
      ...fields,
      lifetime: lifetimeMs === undefined ? undefined : durationFromMs(lifetimeMs),
    };
    const { token, expireTime } = await this.call((stub, call) => stub.createToken(request, call), options);
    if (!expireTime) throw new Error("a token came without its expiry");
    return { token, expireTime: timestampDate(expireTime) };
  }

  /** Refers to a session that exists, and makes no call. */
  attach(id: string, handlers: Handlers = {}): Session {
    return new Session(this.connection, this.calls, id, handlers);
  }

  reply(
    request: Pick<v1.Request, "sessionId" | "id">,
    reply: Reply,
    options?: CallOptions,
  ): Promise<v1.Request> {
    return sendReply(this.connection, request, reply, options);
  }

  /** Sends the prompts as it is read, and gives one result for each, in the order in which they end. */
  batch<Item extends string | BatchPrompt, Output = undefined>(
    prompts: Iterable<Item> | AsyncIterable<Item>,
    options: BatchOptions<Output> = {},
  ): AsyncGenerator<BatchResult<Item, Output>, void> {
    const open = (session: SessionOptions) => this.session(session);
    return new Batch<Item, Output>(this.connection, this.calls, open, options).run(prompts);
  }

  /** Refers to the tenant's notices, and makes no call. */
  feed(query: FeedQuery = {}): Feed {
    return new Feed(this.connection, query);
  }

  /** Returns the present end of the feed. Take it before you cause what you want to hear of. */
  async feedCursor(options?: Abortable): Promise<string> {
    const request = { query: { fromNow: true } };
    const { cursor } = await this.call((stub, call) => stub.listNotices(request, call), options);
    return cursor;
  }

  /** Newest first, or `byActivity`. Subagents' sessions need `includeChildren` or `callerSessionId`. */
  sessions(filter: Fields<typeof v1.ListSessionsRequestSchema> = {}, options?: Abortable) {
    return this.connection.pages(
      (pageToken) => (stub, call) => stub.listSessions({ ...filter, pageToken }, call),
      (page) => page.sessions,
      options,
    );
  }

  /** Lists the open requests, unless `state` says otherwise. */
  requests(filter: Fields<typeof v1.ListRequestsRequestSchema> = {}, options?: Abortable) {
    return this.connection.pages(
      (pageToken) => (stub, call) =>
        stub.listRequests({ ...filter, state: filter.state ?? v1.RequestState.OPEN, pageToken }, call),
      (page) => page.requests,
      options,
    );
  }

  usage(filter: Fields<typeof v1.ListUsageRequestSchema> = {}, options?: Abortable) {
    return this.connection.pages(
      (pageToken) => (stub, call) => stub.listUsage({ ...filter, pageToken }, call),
      (page) => page.records,
      options,
    );
  }

  /** With `groupBy`, it has the groups of all pages. */
  async sumUsage(
    filter: Fields<typeof v1.SumUsageRequestSchema> = {},
    options?: Abortable,
  ): Promise<v1.SumUsageResponse> {
    const sums = await this.call((stub, call) => stub.sumUsage(filter, call), options);
    while (sums.nextPageToken) {
      const next = { ...filter, pageToken: sums.nextPageToken, endTime: sums.endTime };
      const page = await this.call((stub, call) => stub.sumUsage(next, call), options);
      sums.groups.push(...page.groups);
      sums.nextPageToken = page.nextPageToken;
    }
    return sums;
  }

  /** Lists the operator's agents, and then the tenant's own. */
  agents(options?: Abortable) {
    return this.connection.pages(
      (pageToken) => (stub, call) => stub.listAgents({ pageToken }, call),
      (page) => page.agents,
      options,
    );
  }

  /** Creates or replaces an agent, skills and all. `definition` is TOML with the keys of `[agents.NAME]`. */
  putAgent(
    name: string,
    definition: string,
    options: { skillFiles?: Fields<typeof v1.SkillFileSchema>[] } & Conditional = {},
  ): Promise<v1.AgentRevision> {
    const { skillFiles, expectedRevision } = options;
    return this.call(
      (stub, call) => stub.putAgent({ name, definition, skillFiles, expectedRevision }, call),
      options,
    );
  }

  /** Returns the newest revision, unless `revision` names another. */
  getAgent(name: string, options: { revision?: bigint } & Abortable = {}): Promise<v1.AgentRevision> {
    return this.call((stub, call) => stub.getAgent({ name, revision: options.revision }, call), options);
  }

  /** Lists them newest first, without their definitions. */
  agentRevisions(name: string, options?: Abortable) {
    return this.connection.pages(
      (pageToken) => (stub, call) => stub.listAgentRevisions({ name, pageToken }, call),
      (page) => page.revisions,
      options,
    );
  }

  /** Puts an earlier revision again, as a new one. */
  async restoreAgent(name: string, revision: bigint, options: Conditional = {}): Promise<v1.AgentRevision> {
    // Rewake would take 0 for a put of an empty definition.
    if (!(revision >= 1n)) throw new RangeError("revision must be 1 or more");
    const request = { name, restoreRevision: revision, expectedRevision: options.expectedRevision };
    return this.call((stub, call) => stub.putAgent(request, call), options);
  }

  /** Its sessions' turns then fail with `UNKNOWN_AGENT`, until it is put or restored. */
  deleteAgent(name: string, options: Conditional = {}): Promise<v1.AgentRevision> {
    const request = { name, expectedRevision: options.expectedRevision };
    return this.call((stub, call) => stub.deleteAgent(request, call), options);
  }

  /** Replaces the budget with the same scope, id and period. Sessions that it had stopped go on if it is raised. */
  async setBudget(
    { tenant, ...budget }: BudgetKey & BudgetLimits,
    options?: CallOptions,
  ): Promise<v1.Budget> {
    // An untyped caller's number would be sent with its rounding errors.
    if (typeof (budget.cost ?? "") !== "string")
      throw new TypeError('cost must be a string, such as "12.50"');
    return this.call((stub, call) => stub.setBudget({ budget, tenant }, call), options);
  }

  async deleteBudget({ tenant, ...budget }: BudgetKey, options?: CallOptions): Promise<void> {
    await this.call((stub, call) => stub.deleteBudget({ budget, tenant }, call), options);
  }

  /** Lists budgets with what has been spent: all of them, or those that bind a session or a subject. */
  budgets(filter: Fields<typeof v1.ListBudgetsRequestSchema> = {}, options?: Abortable) {
    return this.connection.pages(
      (pageToken) => (stub, call) => stub.listBudgets({ ...filter, pageToken }, call),
      (page) => page.budgets,
      options,
    );
  }

  /** Creates or replaces a schedule. It keeps its firings, and stays paused if it was. */
  async putSchedule(
    name: string,
    definition: ScheduleDefinition,
    options?: CallOptions,
  ): Promise<v1.Schedule> {
    const schedule = scheduleOf(name, definition);
    return this.call((stub, call) => stub.putSchedule({ schedule }, call), options);
  }

  getSchedule(name: string, options?: Abortable): Promise<v1.Schedule> {
    return this.call((stub, call) => stub.getSchedule({ name }, call), options);
  }

  /** Lists them by name, each with its next times and last firings. */
  schedules(filter: Fields<typeof v1.ListSchedulesRequestSchema> = {}, options?: Abortable) {
    return this.connection.pages(
      (pageToken) => (stub, call) => stub.listSchedules({ ...filter, pageToken }, call),
      (page) => page.schedules,
      options,
    );
  }

  pauseSchedule(name: string, options?: CallOptions): Promise<v1.Schedule> {
    return this.call((stub, call) => stub.pauseSchedule({ name }, call), options);
  }

  resumeSchedule(name: string, options?: CallOptions): Promise<v1.Schedule> {
    return this.call((stub, call) => stub.resumeSchedule({ name }, call), options);
  }

  /** Fires it now, even if it is paused. The firing's `result` tells whether it was skipped or refused. */
  runSchedule(name: string, options: Idempotent = {}): Promise<v1.Firing> {
    const request = { name, idempotencyKey: options.idempotencyKey || newId("idem") };
    return this.call((stub, call) => stub.runSchedule(request, call), options);
  }

  /** Its sessions stay. That it is gone already is no error. */
  async deleteSchedule(name: string, options?: CallOptions): Promise<void> {
    await this.call((stub, call) => stub.deleteSchedule({ name }, call), options);
  }

  /** Orders the erasure of all of one end user. Once this has returned, it is carried out whichever process dies. */
  eraseSubject(subject: string, options?: CallOptions): Promise<v1.Erasure> {
    return this.call((stub, call) => stub.eraseSubject({ subject }, call), options);
  }

  getErasure(subject: string, options?: Abortable): Promise<v1.Erasure> {
    return this.call((stub, call) => stub.getErasure({ subject }, call), options);
  }

  /** Returns once nothing of the subject is stored. Throws if something is, and no erasure is under way. */
  async waitForErasure(subject: string, options: Abortable = {}): Promise<void> {
    for (;;) {
      const { state } = await this.getErasure(subject, options);
      if (state === v1.ErasureState.DONE) return;
      if (state !== v1.ErasureState.UNDER_WAY) {
        const message = "something of the subject is stored, and no erasure is under way";
        throw new RewakeError(message, v1.ErrorReason.UNSPECIFIED);
      }
      await sleep(ERASURE_POLL_MS, options.signal);
    }
  }
}

/** The request takes no field that it does not know, so a signal or an actor in `fields` is not sent. */
function creation({ id, tools, onApproval, onQuestion, ...fields }: SessionOptions) {
  const create = { ...fields, sessionId: id || newId("ses"), clientTools: declarations(tools ?? {}) };
  return { create, handlers: { tools, onApproval, onQuestion } };
}
