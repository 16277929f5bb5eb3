import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { test } from "node:test";
import { HttpAgent, type Message, type RunAgentParameters } from "@ag-ui/client";
import {
  bearer,
  echo,
  gate,
  LIMIT,
  model,
  never,
  post,
  recite,
  refusal,
  rewake,
  stack,
  stop,
  task,
  token,
  until,
} from "./server.js";

const refund = { call: "refund", with: { order: 7 } };

function open(agent: string, threadId?: string, credential?: string) {
  return new HttpAgent({ url: `${stack.url}/v1/ag-ui/${agent}`, headers: bearer(credential), threadId });
}

/** Gives the run's events. The client itself checks their shapes and their order. */
async function run(agent: HttpAgent, parameters: RunAgentParameters = {}) {
  const events: { type: string; outcome?: object; code?: string }[] = [];
  await agent.runAgent(parameters, { onEvent: ({ event }) => void events.push(event) });
  const { outcome, code } = events.at(-1) ?? assert.fail("no event");
  return { types: events.map(({ type }) => type), outcome, code };
}

function say(agent: HttpAgent, content: string, parameters?: RunAgentParameters) {
  agent.addMessage({ id: randomUUID(), role: "user", content });
  return run(agent, parameters);
}

function resume(agent: HttpAgent, payload?: unknown) {
  const status = payload === undefined ? "cancelled" : "resolved";
  return run(agent, {
    resume: agent.pendingInterrupts.map(({ id }) => ({ interruptId: id, status, payload })),
  });
}

function show(message: Message): string[] {
  const calls = message.role === "assistant" ? (message.toolCalls ?? []) : [];
  const { content = "" } = message;
  const text = typeof content === "string" ? content : JSON.stringify(content);
  const line = text + calls.map((call) => `[${call.function.name} ${call.function.arguments}]`).join("");
  return line ? [`${message.role}: ${line}`] : [];
}

const screen = (agent: HttpAgent) => agent.messages.flatMap(show);
const sees = (agent: HttpAgent, text: string) => until(() => screen(agent).join().includes(text));

/** Checks that the client shows these lines, and that a new one gets the same from its snapshot. */
async function endsWith(agent: HttpAgent, lines: string[]): Promise<void> {
  assert.deepEqual(screen(agent), lines);
  const fresh = open("default", agent.threadId);
  assert.deepEqual((await run(fresh)).types.slice(0, 2), ["RUN_STARTED", "MESSAGES_SNAPSHOT"]);
  assert.deepEqual(screen(fresh), lines);
}

test("streams reasoning, text and a tool call", LIMIT, async () => {
  const rest = gate();
  model.script(["<think>Hm</think>", "One ", rest.opened, "moment.", refund], ["Done"]);
  const agent = open("free");
  const running = say(agent, "Hi");
  await sees(agent, "One");
  rest.open();
  assert.deepEqual((await running).outcome, { type: "success" });
  const call = 'assistant: One moment.[refund {"order":7}]';
  await endsWith(agent, ["user: Hi", "reasoning: Hm", call, "tool: refund 1", "assistant: Done"]);
  const ids = agent.messages.map(({ id }) => id);
  await run(agent);
  assert.deepEqual(
    agent.messages.map(({ id }) => id),
    ids,
  );
});

test("takes only what is new, and edits and regenerates", LIMIT, async () => {
  model.script(recite, recite, ["other"], recite);
  const agent = open("default");
  await say(agent, "a");
  await say(agent, "b");
  agent.setMessages(agent.messages.slice(0, -1));
  await run(agent);
  await endsWith(agent, ["user: a", "assistant: a", "user: b", "assistant: a+b"]);
  agent.setMessages(agent.messages.slice(0, -1));
  await run(agent, { forwardedProps: { regenerate: true } });
  await endsWith(agent, ["user: a", "assistant: a", "user: b", "assistant: other"]);
  agent.setMessages([{ id: agent.messages[0]?.id ?? "", role: "user", content: "c" }]);
  await run(agent);
  await endsWith(agent, ["user: c", "assistant: c"]);
  assert.equal(model.requests, 4);
});

test("re-attaches with a snapshot first, and nothing twice", LIMIT, async () => {
  const rest = gate();
  model.script(["<think>Hm</think>Hel", rest.opened, "lo"]);
  const agent = open("default");
  assert.deepEqual((await run(agent)).types, ["RUN_STARTED", "MESSAGES_SNAPSHOT", "RUN_FINISHED"]);
  const first = say(agent, "Hi");
  await sees(agent, "Hel");
  await agent.detachActiveRun();
  await first;
  const fresh = open("default", agent.threadId);
  const runs = [run(agent), run(fresh)];
  await sees(fresh, "Hel");
  rest.open();
  for (const { types } of await Promise.all(runs)) assert.equal(types[1], "MESSAGES_SNAPSHOT");
  for (const each of [agent, fresh]) await endsWith(each, ["user: Hi", "reasoning: Hm", "assistant: Hello"]);
});

test("withdraws text after a broken reply and after a killed runner", LIMIT, async () => {
  const breaks = gate();
  model.script(["<think>No</think>Wrong", breaks.opened, { breaks: true }], ["Lost", never], ["Right"]);
  const agent = open("default");
  const running = say(agent, "Hi");
  await sees(agent, "Wrong");
  breaks.open();
  await sees(agent, "Lost");
  assert.deepEqual(screen(agent), ["user: Hi", "assistant: Lost"]);
  await stack.kill("runner");
  await stack.launch("runner");
  await running;
  await endsWith(agent, ["user: Hi", "assistant: Right"]);
});

test("approvals and questions are interrupts", LIMIT, async () => {
  const question = { call: "question", with: { question: "Size?", choices: ["S", "L"] } };
  model.script([refund], [question], [refund], [refund], (_, messages) => [
    String(/Too much.*The user declined/.test(JSON.stringify(messages))),
  ]);
  const first = open("shop");
  await say(first, "Hi");
  const agent = open("shop", first.threadId);
  await run(agent);
  assert.deepEqual(agent.pendingInterrupts, first.pendingInterrupts);
  assert.equal(agent.pendingInterrupts[0]?.reason, "tool_call");
  assert.ok((await resume(agent, { approved: true })).types.includes("TOOL_CALL_RESULT"));
  assert.equal(agent.pendingInterrupts[0].message, "Size?");
  await resume(agent, { answer: "L" });
  await resume(agent, { approved: false, reason: "Too much" });
  await resume(agent);
  const results = screen(agent).filter((line) => !line.includes("["));
  assert.deepEqual(results.slice(1), [
    "tool: refund 1",
    "tool: L",
    "tool: This was declined.",
    "tool: This was declined.",
    "assistant: true",
  ]);
  await endsWith(agent, screen(agent));
  assert.equal(model.refunds, 1);
});

test("a subagent's approval is an interrupt of the root", LIMIT, async () => {
  model.script([task("shop", [])], [refund], echo, ["Done"]);
  const agent = open("lead");
  await say(agent, "Hi");
  assert.equal(screen(agent).at(-1), 'assistant: [refund {"order":7}]');
  await resume(agent, true);
  assert.deepEqual([screen(agent).at(-1), model.refunds], ["assistant: Done", 1]);
});

test("a subagent's wait for staff is an activity", LIMIT, async () => {
  model.script([task("default", [])], [refund], echo, ["Done"]);
  const agent = open("lead");
  const running = say(agent, "Hi");
  await sees(agent, 'activity: {"for":"staff","tool":"refund"}');
  const { id } = JSON.parse(await rewake("requests", agent.threadId, "--json")) as { id: string };
  await rewake("approve", agent.threadId, id);
  await running;
  assert.ok(screen(agent).includes('activity: {"for":"staff","tool":"refund","done":true}'));
  assert.equal(screen(agent).at(-1), "assistant: Done");
});

test("frontend tools are answered by tool messages", LIMIT, async () => {
  model.script([{ call: "locate", with: {} }], echo);
  const tools = [{ name: "locate", description: "Where?", parameters: { type: "object" } }];
  const agent = open("default");
  const { outcome } = await say(agent, "Hi", { tools });
  const [toolCallId = ""] = (outcome as { pendingToolCallIds: string[] }).pendingToolCallIds;
  agent.addMessage({ id: randomUUID(), role: "tool", toolCallId, content: "Oslo" });
  await run(agent, { tools });
  await endsWith(agent, ["user: Hi", "assistant: [locate {}]", "tool: Oslo", "assistant: Oslo"]);
});

test("carries files both ways", LIMIT, async () => {
  model.script((last) => [String(last.includes("the note")), { call: "camera__snap", with: {} }], ["Done"]);
  const agent = open("photo");
  const source = { type: "data" as const, value: btoa("the note"), mimeType: "text/plain" };
  agent.addMessage({
    id: randomUUID(),
    role: "user",
    content: [
      { type: "text", text: "Hi" },
      { type: "document", source, metadata: { filename: "n.txt" } },
    ],
  });
  await run(agent);
  assert.match(screen(agent).join(), /assistant: true.*"image".*cGhvdG8=/);
  await endsWith(agent, screen(agent));
});

test("an edit that would lose a file which the snapshot left out is refused", LIMIT, async () => {
  model.script(["One"]);
  const agent = open("default");
  const value = btoa("x".repeat(4 << 20));
  const source = { type: "data" as const, value, mimeType: "application/octet-stream" };
  agent.addMessage({ id: "large", role: "user", content: [{ type: "document", source }] });
  await run(agent);
  const fresh = open("default", agent.threadId);
  await run(fresh);

  const content = [{ type: "text", text: "Read it" }, ...(fresh.messages[0]?.content as object[])];
  const messages = [{ id: "large", role: "user", content }];
  const edit = post("ag-ui/default", { threadId: agent.threadId, runId: "r", messages });

  assert.match(await refusal(edit), /^400.*would lose a file/);
});

test("does not wait for a held prompt, and starts it when it is sent", LIMIT, async () => {
  model.script(echo, echo);
  const agent = open("default");
  await say(agent, "a");
  await rewake("prompt", "--session", agent.threadId, "--no-resume", "b");
  await run(agent);
  assert.deepEqual([screen(agent).at(-1), model.requests], ["user: b", 1]);
  await run(agent);
  await endsWith(agent, ["user: a", "assistant: a", "user: b", "assistant: b"]);
});

test("a stop, a failure and a token's end are no success", LIMIT, async () => {
  model.script(["Part", never]);
  const agent = open("default");
  const running = say(agent, "Hi");
  await sees(agent, "Part");
  await stop(agent.threadId);
  assert.deepEqual((await running).outcome, { type: "cancelled" });
  await endsWith(agent, ["user: Hi", "assistant: Part"]);
  assert.equal((await say(agent, "More")).code, "MODEL_REJECTED");

  model.script(["Part", never]);
  const brief = open("default", undefined, await token("ada", "--lifetime", "6s"));
  assert.equal((await say(brief, "Hi")).code, "TOKEN_EXPIRED");
});
