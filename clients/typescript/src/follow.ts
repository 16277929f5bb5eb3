import type { Calls } from "./calls.js";
import type { Abortable, Connection } from "./connection.js";
import { hasReason } from "./errors.js";
import { type Handlers, markClosed, serve } from "./requests.js";
import { Tasks } from "./tasks.js";
import { findTool } from "./tools.js";
import {
  type Error as Failure,
  ErrorReason,
  type Outage,
  type Request,
  RequestKind,
  RequestState,
  type SubscribeResponse,
} from "./v1.js";

export interface Followed {
  item: SubscribeResponse["kind"];
  /** False while history is replayed. */
  isLive: boolean;
  requests: Request[];
  outage: Outage | undefined;
  overBudget: Failure | undefined;
}

interface Open {
  request: Request;
  closed: AbortController;
}

/** These fail a child's task, and not its caller's turn. */
const CHILD_GONE = [ErrorReason.SESSION_NOT_FOUND, ErrorReason.SESSION_QUARANTINED];

/** Subscribes, keeps track of the open requests, its children's too, and serves them without holding up the stream. */
export async function* follow(
  connection: Connection,
  calls: Calls,
  { sessionId, afterSeq, handlers }: { sessionId: string; afterSeq: bigint; handlers: Handlers },
  { signal }: Abortable,
): AsyncGenerator<Followed, void> {
  const failed = new AbortController();
  const options = { signal: signal ? AbortSignal.any([signal, failed.signal]) : failed.signal };
  const open = new Map<string, Open>();
  const tasks = new Tasks();
  const isChilds = (request: Request) => request.sessionId !== sessionId;

  const handle = async ({ request, closed }: Open) => {
    if (request.kind !== RequestKind.CLIENT_TOOL) return serve(connection, request, handlers);
    const tool = findTool(handlers.tools ?? {}, request.tool);
    if (tool && !request.claimed) await calls.run({ sessionId, requestId: request.id }, tool, closed.signal);
  };
  const start = (entry: Open) =>
    void handle(entry).catch((error: unknown) => {
      if (!(isChilds(entry.request) && hasReason(error, CHILD_GONE))) failed.abort(error);
    });
  const close = ({ request, closed }: Open) => {
    closed.abort();
    markClosed(request);
    open.delete(request.id);
  };
  // A list, so that all of a step's calls start at once, however slowly their events are read.
  const findRequests = async ({ inherit = false } = {}) => {
    const filter = { sessionId, state: RequestState.OPEN };
    const requests = connection.pages(
      (pageToken) => (stub, call) => stub.listRequests({ ...filter, pageToken }, call),
      (page) => page.requests,
      options,
    );
    const gone = new Map([...open].filter(([, { request }]) => isChilds(request)));
    for await (const request of requests) {
      if (isChilds(request) && inherit) tasks.inherit(request);
      if (isChilds(request) && !tasks.waitsFor(request)) continue;
      gone.delete(request.id);
      if (open.has(request.id)) continue;
      const entry = { request, closed: new AbortController() };
      open.set(request.id, entry);
      start(entry);
    }
    gone.forEach(close);
  };

  let isLive = false;
  let outage: Outage | undefined;
  for await (const item of connection.subscribe({ sessionId, afterSeq, deltas: true }, options)) {
    const event = item.case === "event" ? item.value.kind : undefined;
    const entry = event?.value && "requestId" in event.value ? open.get(event.value.requestId) : undefined;
    const haveTasksChanged = item.case === "event" && tasks.event(item.value);
    if (event?.case === "stepPostponed") outage = event.value.outage;
    if (event?.case === "stepRetried" || event?.case === "stepEnded" || event?.case === "forked")
      outage = undefined;
    if (item.case === "caughtUp" && !isLive) {
      isLive = true;
      // This also finds requests from before the cursor, which nobody has served.
      await findRequests({ inherit: afterSeq > 0n });
    } else if (isLive && (haveTasksChanged || (event?.case === "requestOpened" && !entry))) {
      await findRequests();
    } else if (event?.case === "callClaimed" && entry) {
      entry.request = { ...entry.request, claimed: true };
    } else if (event?.case === "claimLapsed" && entry) {
      entry.request = { ...entry.request, claimed: false };
      if (event.value.offeredAgain) start(entry);
    } else if (event?.case === "requestClosed" && entry) {
      close(entry);
    }
    const requests = Array.from(open.values(), ({ request }) => request);
    const overBudget = outage?.error?.reason === ErrorReason.BUDGET_SPENT ? outage.error : tasks.overBudget;
    yield { item, isLive, requests, outage, overBudget };
  }
}
