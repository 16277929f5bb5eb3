// Asks about each open approval of the tenant. "yes" approves; other text declines, and goes to the model.
import { createInterface } from "node:readline";
import { CallError, RequestKind, Rewake } from "rewake";

/** The model wrote the arguments, so nothing in them may drive the terminal or hide. */
const visible = (text: string) =>
  text.replace(/[\p{C}\p{Zl}\p{Zp}]/gu, (c) => `\\u{${(c.codePointAt(0) ?? 0).toString(16)}}`);

const rewake = new Rewake();
const input = createInterface({ input: process.stdin });
const lines: AsyncIterator<string, undefined> = input[Symbol.asyncIterator]();
for await (const request of rewake.requests({ kind: RequestKind.APPROVAL })) {
  console.log(visible(`${request.sessionId}: ${request.tool} ${request.arguments}`), "[yes, or feedback]");
  const { value: line } = await lines.next();
  if (line === undefined) break;
  try {
    await rewake.reply(request, line === "yes" ? { approve: true } : { decline: line });
  } catch (error) {
    if (!(error instanceof CallError)) throw error;
    console.error(error.message);
    process.exitCode = 1;
  }
}
input.close();
