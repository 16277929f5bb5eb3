// Asks about each open approval of the tenant, and then about each new one, until its input ends.
// "yes" approves; other text declines, and goes to the model.
import { createInterface } from "node:readline";
import { CallError, ErrorReason, NoticeKind, RequestKind, RequestState, Rewake } from "rewake";

/** The model wrote the arguments, so nothing in them may drive the terminal or hide. */
const visible = (text: string) =>
  text.replace(/[\p{C}\p{Zl}\p{Zp}]/gu, (c) => `\\u{${(c.codePointAt(0) ?? 0).toString(16)}}`);

const rewake = new Rewake();

async function* approvals(signal: AbortSignal) {
  // The cursor comes before the list, so that no request falls between the two.
  const feed = rewake.feed({ afterCursor: await rewake.feedCursor(), kinds: [NoticeKind.REQUEST_OPENED] });
  for await (const { sessionId, id } of rewake.requests({ kind: RequestKind.APPROVAL }))
    yield { sessionId, requestId: id };
  try {
    for await (const { sessionId, requestId, requestKind } of feed.follow({ signal }))
      if (requestKind === RequestKind.APPROVAL) yield { sessionId, requestId };
  } catch (error) {
    if (!signal.aborted) throw error;
  }
}

const ended = new AbortController();
const input = createInterface({ input: process.stdin }).on("close", () => ended.abort());
const lines: AsyncIterator<string, undefined> = input[Symbol.asyncIterator]();
for await (const ids of approvals(ended.signal)) {
  try {
    // A notice has no arguments, and the request may have had its reply since.
    const request = await rewake.call((stub, options) => stub.getRequest(ids, options));
    if (request.state !== RequestState.OPEN) continue;
    console.log(visible(`${request.sessionId}: ${request.tool} ${request.arguments}`), "[yes, or feedback]");
    const { value: line } = await lines.next();
    if (line === undefined) break;
    await rewake.reply(request, line === "yes" ? { approve: true } : { decline: line });
  } catch (error) {
    if (!(error instanceof CallError)) throw error;
    if (error.reason === ErrorReason.SESSION_NOT_FOUND) continue;
    console.error(visible(error.message));
    process.exitCode = 1;
  }
}
input.close();
