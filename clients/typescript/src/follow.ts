import type { Calls } from "./calls.js";
import type { Abortable, Connection } from "./connection.js";
import { type Handlers, markClosed, serve } from "./requests.js";
import { findTool } from "./tools.js";
import { type Request, RequestKind, RequestState, type SubscribeResponse } from "./v1.js";

export interface Followed {
  item: SubscribeResponse["kind"];
  /** False while history is replayed. */
  isLive: boolean;
  requests: Request[];
}

interface Open {
  request: Request;
  closed: AbortController;
}

/** Subscribes, keeps track of the open requests, and serves them without holding up the stream. */
export async function* follow(
  connection: Connection,
  calls: Calls,
  { sessionId, afterSeq, handlers }: { sessionId: string; afterSeq: bigint; handlers: Handlers },
  { signal }: Abortable,
): AsyncGenerator<Followed, void> {
  const failed = new AbortController();
  const options = { signal: signal ? AbortSignal.any([signal, failed.signal]) : failed.signal };
  const open = new Map<string, Open>();

  const handle = async ({ request, closed }: Open) => {
    if (request.kind !== RequestKind.CLIENT_TOOL) return serve(connection, request, handlers);
    const tool = findTool(handlers.tools ?? {}, request.tool);
    if (tool && !request.claimed) await calls.run({ sessionId, requestId: request.id }, tool, closed.signal);
  };
  const start = (entry: Open) => void handle(entry).catch((error: unknown) => failed.abort(error));
  // A list, so that all of a step's calls start at once, however slowly their events are read.
  const findRequests = async () => {
    const filter = { sessionId, state: RequestState.OPEN };
    const requests = connection.pages(
      (pageToken) => (stub, call) => stub.listRequests({ ...filter, pageToken }, call),
      (page) => page.requests,
      options,
    );
    for await (const request of requests) {
      if (open.has(request.id)) continue;
      const entry = { request, closed: new AbortController() };
      open.set(request.id, entry);
      start(entry);
    }
  };

  let isLive = false;
  for await (const item of connection.subscribe({ sessionId, afterSeq, deltas: true }, options)) {
    const event = item.case === "event" ? item.value.kind : undefined;
    const entry = event?.value && "requestId" in event.value ? open.get(event.value.requestId) : undefined;
    if (item.case === "caughtUp" && !isLive) {
      isLive = true;
      // This also finds requests from before the cursor, which nobody has served.
      await findRequests();
    } else if (event?.case === "requestOpened" && isLive && !entry) {
      await findRequests();
    } else if (event?.case === "callClaimed" && entry) {
      entry.request = { ...entry.request, claimed: true };
    } else if (event?.case === "claimLapsed" && entry) {
      entry.request = { ...entry.request, claimed: false };
      if (event.value.offeredAgain) start(entry);
    } else if (event?.case === "requestClosed" && entry) {
      entry.closed.abort();
      markClosed(entry.request);
      open.delete(entry.request.id);
    }
    yield { item, isLive, requests: Array.from(open.values(), ({ request }) => request) };
  }
}
