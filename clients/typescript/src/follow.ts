import type { Calls } from "./calls.js";
import type { Abortable, Connection, Item } from "./connection.js";
import { hasReason } from "./errors.js";
import { isFinal } from "./inputs.js";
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
} from "./v1.js";

/** A subscription, and what is known of the log before its cursor. */
export interface Source {
  items: (options: Abortable) => AsyncIterable<Item>;
  hasOlderRequests: boolean;
  /** As a session has it. */
  outage?: Outage;
}

export interface Followed {
  item: Item;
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
  { sessionId, handlers, ...source }: Source & { sessionId: string; handlers: Handlers },
  { signal }: Abortable,
): AsyncGenerator<Followed, void> {
  const failed = new AbortController();
  const options = { signal: signal ? AbortSignal.any([signal, failed.signal]) : failed.signal };
  const open = new Map<string, Open>();
  // Only a child's outage has no model.
  let outage = source.outage?.model ? source.outage : undefined;
  const tasks = new Tasks(connection, sessionId, outage ? undefined : source.outage?.error);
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
  const findRequests = async (inherit: boolean) => {
    const filter = { sessionId, state: RequestState.OPEN };
    const requests = connection.pages(
      (pageToken) => (stub, call) => stub.listRequests({ ...filter, pageToken }, call),
      (page) => page.requests,
      options,
    );
    const gone = new Map([...open].filter(([, { request }]) => isChilds(request)));
    for await (const request of requests) {
      if (isChilds(request) && inherit) await tasks.inherit(request, options);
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
  let [isStale, mayBeOlder] = [source.hasOlderRequests, source.hasOlderRequests];
  for await (const item of source.items(options)) {
    const event = item.case === "event" ? item.value.kind : undefined;
    const entry = event?.value && "requestId" in event.value ? open.get(event.value.requestId) : undefined;
    if (item.case === "event" && tasks.event(item.value)) isStale = true;
    if (event?.case === "stepPostponed") outage = event.value.outage;
    if (event?.case === "stepRetried" || event?.case === "stepEnded") outage = undefined;
    if (item.case === "caughtUp") {
      isLive = true;
    } else if (item.case === "outcome") {
      isLive = !isFinal(item.value);
      // They may be from before the cursor, and nobody may have served them.
      if (item.value.requests.some(({ id }) => !open.has(id))) isStale = mayBeOlder = true;
    } else if (event?.case === "requestOpened" && !entry) {
      isStale = true;
    } else if (event?.case === "callClaimed" && entry) {
      entry.request = { ...entry.request, claimed: true };
    } else if (event?.case === "claimLapsed" && entry) {
      entry.request = { ...entry.request, claimed: false };
      if (event.value.offeredAgain) start(entry);
    } else if (event?.case === "requestClosed" && entry) {
      close(entry);
    }
    if (isLive && isStale) {
      await findRequests(mayBeOlder);
      isStale = mayBeOlder = false;
    }
    const requests = Array.from(open.values(), ({ request }) => request);
    const overBudget = outage?.error?.reason === ErrorReason.BUDGET_SPENT ? outage.error : tasks.overBudget;
    yield { item, isLive, requests, outage, overBudget };
  }
}
