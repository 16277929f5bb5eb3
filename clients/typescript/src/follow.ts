import type { Abortable, Connection } from "./connection.js";
import { type Handlers, markClosed, serve } from "./requests.js";
import { type Request, RequestState, type SubscribeResponse } from "./v1.js";

export interface Followed {
  item: SubscribeResponse["kind"];
  /** False while history is replayed. */
  isLive: boolean;
  requests: Request[];
}

/** Subscribes, keeps track of the open requests, and serves them without holding up the stream. */
export async function* follow(
  connection: Connection,
  { sessionId, afterSeq, handlers }: { sessionId: string; afterSeq: bigint; handlers: Handlers },
  { signal }: Abortable,
): AsyncGenerator<Followed, void> {
  const failed = new AbortController();
  const options = { signal: signal ? AbortSignal.any([signal, failed.signal]) : failed.signal };
  const open = new Map<string, Request>();
  const track = (request: Request) => {
    if (request.state !== RequestState.OPEN) return;
    open.set(request.id, request);
    serve(connection, request, handlers).catch((error: unknown) => failed.abort(error));
  };
  let isLive = false;
  for await (const item of connection.subscribe({ sessionId, afterSeq, deltas: true }, options)) {
    const event = item.case === "event" ? item.value.kind : undefined;
    if (item.case === "caughtUp" && !isLive) {
      isLive = true;
      // This also finds requests from before the cursor, which a client that died has left.
      const filter = { sessionId, state: RequestState.OPEN };
      const requests = connection.pages(
        (pageToken) => (stub, call) => stub.listRequests({ ...filter, pageToken }, call),
        (page) => page.requests,
        options,
      );
      for await (const request of requests) track(request);
    } else if (event?.case === "requestOpened" && isLive && !open.has(event.value.requestId)) {
      const ids = { sessionId, requestId: event.value.requestId };
      track(await connection.call((stub, call) => stub.getRequest(ids, call), options));
    } else if (event?.case === "requestClosed") {
      const request = open.get(event.value.requestId);
      if (request) markClosed(request);
      open.delete(event.value.requestId);
    }
    yield { item, isLive, requests: [...open.values()] };
  }
}
