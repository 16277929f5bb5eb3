// A page goes on rightly after a refusal, in a fork, beside a second tab, and with what others have put in its chat.
import assert from "node:assert/strict";
import { writeFile, mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { test } from "node:test";
import {
  endsWith,
  history,
  metadata,
  OFFERS_LOCATE,
  open,
  type Options,
  type Page,
  reload,
  respond,
  screen,
  sees,
} from "./page.js";
import { echo, gate, LIMIT, model, recite, rewake, slow, task, until } from "./server.js";

const refund = { call: "refund", with: { order: 7 } };
const requests = async (id: string) => (await rewake("requests", id, "--json")).split("\n").filter(Boolean);
/** A post declines the requests that open between its prompt's commit and its response, so this waits for both. */
const isPending = (page: Page) =>
  until(async () => page.settings.responses > 0 && metadata(await history(page.id)).status === "pending");

test("a message that was refused does not block the next", LIMIT, async () => {
  model.script(recite, recite);
  const page = open(7);
  for (const [refused, next] of [
    ["", "a"],
    ["x".repeat(3 << 20), "b"],
  ] as const) {
    await page.sendMessage({ text: refused });
    assert.equal(page.status, "error");
    await page.sendMessage({ text: next });
    assert.ifError(page.error);
  }
  assert.deepEqual(screen(await history(page.id)), ["a", "a", "b", "a+b"]);
});

test("a message whose id was refused does not block the next", LIMIT, async () => {
  model.script(recite, recite, recite);
  const elsewhere = open(7);
  await elsewhere.sendMessage({ text: "x" });
  const page = open(7);
  for (const [id, next] of [
    [elsewhere.messages[0]?.id ?? "", "a"],
    ["i".repeat(5000), "b"],
  ] as const) {
    await page.sendMessage({ id, role: "user", parts: [{ type: "text", text: "refused" }] });
    assert.equal(page.status, "error");
    await page.sendMessage({ text: next });
    assert.ifError(page.error);
  }
  assert.deepEqual(screen(await history(page.id)), ["a", "a", "b", "a+b"]);
});

test("a fork that ends with a prompt takes the next message", LIMIT, async () => {
  model.script(recite, recite);
  const parent = open(7);
  await parent.sendMessage({ text: "a" });
  const page = await reload(7, await rewake("fork", parent.id, "--at", parent.messages[0]?.id ?? ""));
  await page.sendMessage({ text: "b" });
  await endsWith(page, ["a", "b", "a+b"]);
});

test("a message declines an approval that opened beside a call under way", LIMIT, async () => {
  const end = gate();
  slow.done = end.opened;
  model.script([{ call: "slow", with: {} }, refund], recite);
  const page = open(7, { body: { agent: "busy" } });
  const first = page.sendMessage({ text: "a" });
  await sees(page, "slow");
  await until(async () => (await requests(page.id)).length === 1);
  const second = open(7, { id: page.id }).sendMessage({ text: "b" });
  await until(async () => (await requests(page.id)).length === 0);
  end.open();
  await Promise.all([first, second]);
  const lines = ["a", '[slow "at last"] [refund output-denied]', "b", "a+b"];
  assert.deepEqual([screen(await history(page.id)), model.refunds], [lines, 0]);
});

test("a call that is approved under a waiting message shows its own result", LIMIT, async () => {
  const rest = gate();
  model.script(["One", rest.opened, refund], ["Two"]);
  const page = open(7, { body: { agent: "shop" } });
  const first = page.sendMessage({ text: "a" });
  await sees(page, "One");
  const other = open(7, { id: page.id });
  const second = other.sendMessage({ text: "b" });
  await isPending(other);
  rest.open();
  await Promise.all([first, second]);
  await respond(other, true);
  await until(() => metadata(other).status === "answered");
  assert.deepEqual(screen(other), ["b", '[refund "refund 1"] Two']);
});

test("a call that another tab has declined is not shown as approved", LIMIT, async () => {
  const rest = gate();
  model.script(["One", rest.opened, refund], ["Two"]);
  const page = open(7, { body: { agent: "shop" } });
  const first = page.sendMessage({ text: "a" });
  await sees(page, "One");
  const other = open(7, { id: page.id });
  const second = other.sendMessage({ text: "b" });
  await isPending(other);
  rest.open();
  await Promise.all([first, second]);
  await respond(page, false, "Too much");
  await until(async () => screen(await history(page.id)).at(-1) === "Two");
  await respond(other, true);
  await until(() => metadata(other).status === "answered");
  assert.deepEqual([screen(other), model.refunds], [["b", "[refund output-denied] Two"], 0]);
});

test(
  "a reload gets an open client-side call with the same id, and the first result counts",
  LIMIT,
  async () => {
    model.script([{ call: "locate", with: {} }], echo);
    const ids: string[] = [];
    const options: Options = {
      body: OFFERS_LOCATE,
      onToolCall: ({ toolCall }) => void ids.push(toolCall.toolCallId),
    };
    const page = open(7, options);
    await page.sendMessage({ text: "Hi" });
    const other = await reload(7, page.id, options);
    await other.resumeStream();
    const [toolCallId = ""] = ids;
    assert.deepEqual(ids, [toolCallId, toolCallId]);

    await other.addToolOutput({ tool: "locate", toolCallId, output: "Oslo" });
    await endsWith(other, ["Hi", '[locate "Oslo"] Oslo']);
    await page.addToolOutput({ tool: "locate", toolCallId, output: "Bergen" });
    await endsWith(page, ["Hi", '[locate "Oslo"] Oslo']);
  },
);

test("resuming brings what a task in the background asks after the answer", LIMIT, async () => {
  const answered = gate();
  model.script();
  model.otherwise = (last, messages) => {
    if (last === "Hi") return [task("shop", [refund], { background: true })];
    if (last.startsWith("[")) return [answered.opened, refund];
    return [messages.some(({ content }) => content === "Hi") ? "Noted." : "Refunded."];
  };
  const page = open(7, { body: { agent: "lead" } });
  await page.sendMessage({ text: "Hi" });
  assert.equal(metadata(page).status, "answered");
  answered.open();
  await until(async () => {
    await page.resumeStream();
    return metadata(page).status === "waiting";
  });
  assert.match(screen(page)[1] ?? "", /^\[task .*\] Noted\. \[refund approval-requested\]$/);
  await respond(page, true);
  await until(() => model.refunds === 1 && page.status === "ready");
  await until(async () => screen(await history(page.id))[1]?.endsWith("Noted. Noted.") ?? false);
  model.otherwise = undefined;
});

test("a schedule's prompt can be answered again", LIMIT, async () => {
  model.script(echo, ["One"], ["Two"]);
  const first = open(7);
  await first.sendMessage({ text: "a" });
  // Months away, so that it does not fire by itself.
  const cron = `0 0 1 ${String(((new Date().getUTCMonth() + 6) % 12) + 1)} *`;
  await rewake("schedules", "put", "nudge", "--cron", cron, "--session", first.id, "b");
  await rewake("schedules", "run", "nudge");
  await rewake("wait", first.id);
  const page = await reload(7, first.id);
  await page.regenerate();
  await endsWith(page, ["a", "a", "b", "Two"]);
});

test("the history says why a turn failed before its first step", LIMIT, async (t) => {
  model.script(echo);
  const folder = await mkdtemp(join(tmpdir(), "agent-"));
  t.after(() => rm(folder, { recursive: true }));
  await writeFile(join(folder, "agent.toml"), 'model = "local/scripted"');
  await rewake("agents", "put", "brief", join(folder, "agent.toml"));
  const page = open(7, { body: { agent: "brief" } });
  await page.sendMessage({ text: "a" });
  await rewake("agents", "delete", "brief");
  await page.sendMessage({ text: "b" });
  await until(async () => !(await history(page.id)).running);
  const stored = await history(page.id);
  assert.deepEqual(screen(stored), ["a", "a", "b", ""]);
  assert.deepEqual([metadata(stored).status, metadata(stored).reason], ["failed", "UNKNOWN_AGENT"]);
});
