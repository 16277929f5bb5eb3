// A scripted model that speaks OpenAI's chat format. It also serves the HTTP tool, at /refund.
import { once } from "node:events";
import { createServer, type IncomingMessage, type ServerResponse } from "node:http";
import type { AddressInfo } from "node:net";
import { json } from "node:stream/consumers";

interface Message {
  role: string;
  content: unknown;
}
/** Text to send, something to wait for, a tool call, or a broken stream. */
export type Action = string | Promise<unknown> | { call: string; with: object | string } | { breaks: true };
/** A function is given the last message's text, and all messages. An overloaded model asks for a minute's wait. */
type Script = Action[] | ((last: string, messages: Message[]) => Action[]) | "overloaded";

export const never = new Promise(() => undefined);
export const echo = (last: string) => [last];

/** Makes the calls that a prompt from `calls` lists, and then answers with their results, one to a line. */
export const obey: Script = (last, messages) => {
  const results = messages.slice(messages.findLastIndex(({ role }) => role !== "tool") + 1);
  return results.length > 0
    ? [results.map(({ content }) => String(content)).join("\n")]
    : (JSON.parse(last) as Action[]);
};
export const calls = (...names: string[]) => JSON.stringify(names.map((call) => ({ call, with: {} })));
/** A call that has a subagent obey these actions. */
export const task = (agent: string, actions: Action[], more: object = {}) => ({
  call: "task",
  with: { agent, prompt: JSON.stringify(actions), ...more },
});

export function gate() {
  let open!: () => void;
  const opened = new Promise<void>((resolve) => (open = resolve));
  return { open, opened };
}

export class Model {
  #scripts: Script[] = [];
  /** Answers once the scripts are used up. */
  otherwise?: Script;
  /** Whether each reply reports 100 input and 10 output tokens. */
  reportsUsage = false;
  requests = 0;
  refunds = 0;
  readonly #server = createServer((request, response) => {
    this.#answer(request, response).catch(() => response.destroy());
  });

  async start(): Promise<string> {
    await once(this.#server.listen(0, "127.0.0.1"), "listening");
    return `http://127.0.0.1:${(this.#server.address() as AddressInfo).port}`;
  }

  stop(): void {
    this.#server.close().closeAllConnections();
  }

  /** Sets the replies to the next requests, and resets the counts. */
  script(...scripts: Script[]): void {
    [this.#scripts, this.requests, this.refunds] = [scripts, 0, 0];
  }

  async #answer(request: IncomingMessage, response: ServerResponse): Promise<unknown> {
    const body = (await json(request)) as { messages: Message[] };
    if (request.url === "/refund") return response.end(`refund ${++this.refunds}`);
    const script = this.#scripts[this.requests++] ?? this.otherwise;
    if (!script) return response.writeHead(400).end('{"error": {"message": "the script is over"}}');
    if (script === "overloaded") return response.writeHead(503, { "retry-after": "60" }).end();
    const content = body.messages.at(-1)?.content;
    const last = typeof content === "string" ? content : JSON.stringify(content);
    const send = (delta: object, finish_reason?: string) =>
      response.write(`data: ${JSON.stringify({ choices: [{ index: 0, delta, finish_reason }] })}\n\n`);
    response.writeHead(200, { "content-type": "text/event-stream" });
    let calls = 0;
    for (const action of typeof script === "function" ? script(last, body.messages) : script) {
      if (typeof action === "string") send({ content: action });
      else if (action instanceof Promise) await action;
      else if ("breaks" in action) return response.destroy();
      else {
        const json = typeof action.with === "string" ? action.with : JSON.stringify(action.with);
        const call = { name: action.call, arguments: json };
        send({ tool_calls: [{ index: calls, id: `call${calls++}`, type: "function", function: call }] });
      }
    }
    send({}, calls > 0 ? "tool_calls" : "stop");
    const usage = { prompt_tokens: 100, completion_tokens: 10 };
    if (this.reportsUsage) response.write(`data: ${JSON.stringify({ choices: [], usage })}\n\n`);
    return response.end("data: [DONE]\n\n");
  }
}
