import type { CallOptions, Connection } from "./connection.js";
import { hasReason } from "./errors.js";
import type { Tools } from "./tools.js";
import { ErrorReason, type Request, RequestKind, RequestState } from "./v1.js";

export interface RequestContext {
  request: Request;
  /** Aborted when the request is seen to close: by a timeout, an interrupt or another client's reply. */
  signal: AbortSignal;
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
  tools?: Tools;
  onApproval?: (context: RequestContext) => Approval | undefined | Promise<Approval | undefined>;
  onQuestion?: (context: RequestContext) => Answer | undefined | Promise<Answer | undefined>;
}

export async function sendReply(
  connection: Connection,
  { sessionId, id }: Pick<Request, "sessionId" | "id">,
  reply: Reply,
  options?: CallOptions,
): Promise<Request> {
  const request = { sessionId, requestId: id, reply: { kind: replyKind(reply) } };
  return connection.call((stub, call) => stub.reply(request, call), { ...options, waitsForRoom: true });
}

export function replyKind(reply: Reply) {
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

function handlerFor({ kind }: Request, { onApproval, onQuestion }: Handlers): Handler | undefined {
  if (kind === RequestKind.APPROVAL) return onApproval;
  return kind === RequestKind.QUESTION ? onQuestion : undefined;
}

/** By call id, for the whole process, so that a person is asked once however many readers a session has. */
const serving = new Map<string, { closed: AbortController; work: Promise<void> }>();

/** Runs the handler of an approval or a question and replies, unless this process is at it. */
export async function serve(connection: Connection, request: Request, handlers: Handlers): Promise<void> {
  const handler = handlerFor(request, handlers);
  if (!handler) return;
  let entry = serving.get(request.callId);
  if (!entry) {
    const closed = new AbortController();
    const work = settle(connection, handler, { request, signal: closed.signal });
    entry = { closed, work: work.finally(() => serving.delete(request.callId)) };
    serving.set(request.callId, entry);
  }
  await entry.work;
}

export function markClosed({ callId }: Request): void {
  serving.get(callId)?.closed.abort();
}

async function settle(connection: Connection, handler: Handler, { request, signal }: RequestContext) {
  // The caller's copy may be older than a run that has ended and left `serving`.
  const ids = { sessionId: request.sessionId, requestId: request.id };
  const { state } = await connection.call((stub, call) => stub.getRequest(ids, call));
  if (state !== RequestState.OPEN) return;
  try {
    const reply = await handler({ request, signal });
    if (reply !== undefined) await sendReply(connection, request, reply);
  } catch (error) {
    const late = [ErrorReason.REPLY_CONFLICT, ErrorReason.REQUEST_CLOSED];
    if (!signal.aborted && !hasReason(error, late)) throw error;
  }
}
