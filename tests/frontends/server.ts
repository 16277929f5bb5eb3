// One Rewake for a file's tests, with keys required.
import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { after, before } from "node:test";
import { fileURLToPath } from "node:url";
import { LIMIT, run, Stack, until } from "../../clients/typescript/test/stack.js";

export * from "../../clients/typescript/test/model.js";
export { LIMIT, until };

export const stack = new Stack();
export const { model } = stack;
/** A key with every scope, and the token of the end user Ada. */
export const credentials = { key: "", ada: "" };

/** The tool `slow` answers once `done` has resolved. */
export const slow = { done: Promise.resolve() };
const slowServer = createServer((_, response) => void slow.done.then(() => response.end("at last")));

before(async () => {
  await once(slowServer.listen(0, "127.0.0.1"), "listening");
  const camera = fileURLToPath(new URL("camera.js", import.meta.url));
  await stack.start(`auth.required = true
    admission.heartbeat_interval = "1s"
    admission.max_subject_requests_per_second = 10000
    mcp.camera = { command = ${JSON.stringify(process.execPath)}, args = ${JSON.stringify([camera])} }
    agents.shop = { model = "local/scripted", tools = ["refund", "question"], end_user_approves = ["refund"] }
    tools.slow = { url = "http://127.0.0.1:${(slowServer.address() as AddressInfo).port}", permission = "allow" }
    agents.busy = { model = "local/scripted", tools = ["refund", "slow"], end_user_approves = ["refund"] }
    agents.free = { model = "local/scripted", tools = ["refund"], permissions = { "*" = "allow" } }
    agents.photo = { model = "local/scripted", mcp = ["camera"], permissions = { "*" = "allow" } }
    agents.lead = { model = "local/scripted", subagents = ["shop", "default"] }`);
  credentials.key = await stack.createKey("read", "prompt", "approve", "manage");
  credentials.ada = await token("ada");
}, LIMIT);
after(() => stack.stop());
after(() => slowServer.close().closeAllConnections());

/** Runs a command with the key. */
export async function rewake(...args: string[]): Promise<string> {
  const env = { REWAKE_URL: stack.url, REWAKE_API_KEY: credentials.key };
  return (await run(process.env.REWAKE_BIN ?? assert.fail(), args, { env })).stdout.trim();
}

export const token = (subject: string, ...flags: string[]) =>
  rewake("tokens", "create", "--subject", subject, ...flags);

export const bearer = (credential = credentials.ada) => ({ authorization: `Bearer ${credential}` });

export const get = (path: string, credential?: string) =>
  fetch(`${stack.url}/v1/${path}`, { headers: bearer(credential) });

export const post = (path: string, body?: unknown, credential?: string) =>
  fetch(`${stack.url}/v1/${path}`, {
    method: "POST",
    headers: { ...bearer(credential), "content-type": "application/json" },
    body: typeof body === "string" ? body : JSON.stringify(body),
  });

export async function stop(id: string, credential?: string): Promise<void> {
  assert.equal((await post(`ai-sdk/chat/${id}/stop`, undefined, credential)).status, 204);
}

/** A refusal, as "STATUS REASON: MESSAGE". */
export async function refusal(pending: Promise<Response>): Promise<string> {
  const response = await pending;
  const { error, reason } = (await response.json()) as { error: string; reason: string };
  return `${response.status} ${reason}: ${error}`;
}

export const dataUrl = (text: string, type = "text/plain") => `data:${type};base64,${btoa(text)}`;

/** Answers with all that the user has said, so that a test sees what the model was given. */
export const recite = (_: string, messages: { role: string; content: unknown }[]) => [
  messages.flatMap(({ role, content }) => (role === "user" ? [String(content)] : [])).join("+"),
];
