import { Calls } from "./calls.js";
import {
  type Abortable,
  Connection,
  type ConnectionOptions,
  type MakeTransport,
  newId,
  type Stub,
} from "./connection.js";
import { type Handlers, type Reply, sendReply } from "./requests.js";
import { type Fields, Session } from "./session.js";
import { declarations } from "./tools.js";
import * as v1 from "./v1.js";

export interface SessionOptions
  extends Handlers, Abortable, Fields<typeof v1.CreateSessionRequestSchema, "sessionId" | "clientTools"> {
  /** Made for you when unset. */
  id?: string;
}

/** What `Rewake` is on every platform. */
export class Client {
  protected readonly connection: Connection;
  protected readonly calls: Calls;

  protected constructor(options: ConnectionOptions, makeTransport: MakeTransport, claimant = "") {
    this.connection = new Connection(options, makeTransport);
    this.calls = new Calls(this.connection, claimant);
  }

  /** The generated stub, with the key and the actor, and with neither retries nor typed errors. */
  get stub(): Stub {
    return this.connection.stub;
  }

  /** Makes any unary call with retries and typed errors. The call must be safe to repeat. */
  call<T>(call: (stub: Stub, options: Abortable) => Promise<T>, options?: Abortable): Promise<T> {
    return this.connection.call(call, options);
  }

  /** Creates a session, or opens the one with this id. Of its settings, only `tools` then replaces the old. */
  async session(options: SessionOptions = {}): Promise<Session> {
    const { id, tools, onApproval, onQuestion, signal, ...fields } = options;
    const sessionId = id || newId("ses");
    const clientTools = declarations(tools ?? {});
    await this.call((stub, call) => stub.createSession({ ...fields, sessionId, clientTools }, call), {
      signal,
    });
    if (id && tools)
      await this.call((stub, call) => stub.setClientTools({ sessionId, clientTools }, call), { signal });
    return this.attach(sessionId, { tools, onApproval, onQuestion });
  }

  /** Refers to a session that exists, and makes no call. */
  attach(id: string, handlers: Handlers = {}): Session {
    return new Session(this.connection, this.calls, id, handlers);
  }

  reply(
    request: Pick<v1.Request, "sessionId" | "id">,
    reply: Reply,
    options?: Abortable,
  ): Promise<v1.Request> {
    return sendReply(this.connection, request, reply, options);
  }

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

  sumUsage(filter: Fields<typeof v1.SumUsageRequestSchema> = {}, options?: Abortable) {
    return this.call((stub, call) => stub.sumUsage(filter, call), options);
  }
}
