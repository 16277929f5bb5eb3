import { Code } from "@connectrpc/connect";
import type { Abortable, Connection } from "./connection.js";
import { CallError } from "./errors.js";
import { parse, type Schema, schemaText } from "./schema.js";
import { ErrorReason, type Request, RequestKind, RequestState } from "./v1.js";

export interface RequestContext {
  /** Its `callId` serves as an idempotency key. */
  request: Request;
  /** Aborted when the request is seen to close: by a timeout, an interrupt or another client's reply. */
  signal: AbortSignal;
}

export interface Tool {
  description: string;
  inputSchema: string;
  run: (context: RequestContext) => Promise<unknown>;
}

/** Makes a client-side tool. The model gets a string as it is, another value as JSON, or what was thrown. */
export function tool<Input>(
  description: string,
  schema: Schema<Input>,
  run: (input: Input, context: RequestContext) => unknown,
): Tool {
  return {
    description,
    inputSchema: schemaText(schema),
    run: async (context) => run(await parse(schema, context.request.arguments), context),
  };
}

/** With feedback, the model reads it and goes on. With `""`, the turn stops. */
export interface Decline {
  decline: string;
}
export type Approval = { approve: true | "always" } | Decline;
export type Answer = { answer: string } | Decline;
export type Reply = Approval | Answer | { output: string } | { error: string };

/** A request stays open for another client if it has no handler here, or its handler returns undefined. */
export interface Handlers {
  tools?: Record<string, Tool>;
  onApproval?: (context: RequestContext) => Approval | undefined | Promise<Approval | undefined>;
  onQuestion?: (context: RequestContext) => Answer | undefined | Promise<Answer | undefined>;
}

export async function sendReply(
  connection: Connection,
  { sessionId, id }: Pick<Request, "sessionId" | "id">,
  reply: Reply,
  options?: Abortable,
): Promise<Request> {
  const request = { sessionId, requestId: id, reply: { kind: replyKind(reply) } };
  return connection.call((stub, call) => stub.reply(request, call), options);
}

function replyKind(reply: Reply) {
  if ("decline" in reply) return { case: "decline", value: { feedback: reply.decline } } as const;
  if ("answer" in reply) return { case: "answer", value: reply.answer } as const;
  if ("output" in reply) return { case: "output", value: reply.output } as const;
  if ("error" in reply) return { case: "error", value: reply.error } as const;
  // Untyped callers could otherwise approve a call with `{ approve: false }`.
  if (![true, "always"].includes(reply.approve)) {
    throw new TypeError('approve must be true or "always": refuse with { decline: feedback }');
  }
  return { case: "approve", value: { always: reply.approve === "always" } } as const;
}

type Handler = (context: RequestContext) => Reply | undefined | Promise<Reply | undefined>;

function handlerFor(request: Request, { tools = {}, onApproval, onQuestion }: Handlers): Handler | undefined {
  if (request.kind === RequestKind.APPROVAL) return onApproval;
  if (request.kind === RequestKind.QUESTION) return onQuestion;
  const found = Object.hasOwn(tools, request.tool) ? tools[request.tool] : undefined;
  if (request.kind !== RequestKind.CLIENT_TOOL || !found) return undefined;
  return async (context) => {
    try {
      const value = await found.run(context);
      return { output: typeof value === "string" ? value : JSON.stringify(value ?? null) };
    } catch (error) {
      return { error: (error instanceof Error ? error.message : String(error)) || "the tool failed" };
    }
  };
}

interface Serving {
  closed: AbortController;
  /** Kept when it could not be sent, so that the function does not run again. */
  reply?: Reply;
  work?: Promise<void>;
}

/** By call id, for the whole process, so that all readers of a session share one run. */
const serving = new Map<string, Serving>();

/** Runs the request's handler and replies, unless this process has done so or is at it. */
export async function serve(connection: Connection, request: Request, handlers: Handlers): Promise<void> {
  const handler = handlerFor(request, handlers);
  if (!handler) return;
  const entry = serving.get(request.callId) ?? { closed: new AbortController() };
  serving.set(request.callId, entry);
  entry.work ??= settle(connection, request, handler, entry).finally(() => {
    entry.work = undefined;
    if (!entry.reply) serving.delete(request.callId);
  });
  await entry.work;
}

export function markClosed({ callId }: Request): void {
  const entry = serving.get(callId);
  entry?.closed.abort();
  if (!entry?.work) serving.delete(callId);
}

async function settle(connection: Connection, request: Request, handler: Handler, entry: Serving) {
  // The caller's copy may be older than a run that has ended and left `serving`.
  const ids = { sessionId: request.sessionId, requestId: request.id };
  const { state } = await connection.call((stub, call) => stub.getRequest(ids, call));
  const { signal } = entry.closed;
  try {
    if (state === RequestState.OPEN) {
      const reply = entry.reply ?? (await handler({ request, signal }));
      if (reply === undefined) return;
      if (request.kind === RequestKind.CLIENT_TOOL) entry.reply = reply;
      await sendReply(connection, request, reply).catch((error: unknown) => {
        if (!("output" in reply && error instanceof CallError && error.code === Code.OutOfRange)) throw error;
        return sendReply(connection, request, { error: "the tool ran, but its output is too large to send" });
      });
    }
  } catch (error) {
    const late = [ErrorReason.REPLY_CONFLICT, ErrorReason.REQUEST_CLOSED];
    if (!signal.aborted && !(error instanceof CallError && late.includes(error.reason))) throw error;
  }
  entry.reply = undefined;
}
