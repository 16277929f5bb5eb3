import assert from "node:assert/strict";
import { test } from "node:test";
import {
  calls,
  endsWith,
  history,
  metadata,
  OFFERS_LOCATE,
  open,
  type Page,
  reload,
  respond,
  screen,
  sees,
} from "./page.js";
import {
  credentials,
  dataUrl,
  echo,
  gate,
  get,
  LIMIT,
  model,
  never,
  recite,
  rewake,
  stack,
  stop,
  task,
  token,
  until,
} from "./server.js";

const refund = { call: "refund", with: { order: 7 } };
const question = { call: "question", with: { question: "Size?", choices: ["S", "L"] } };
const shop = { body: { agent: "shop" } };

for (const major of [7, 6] as const) {
  const it = (name: string, body: () => Promise<void>) => void test(`ai ${major}: ${name}`, LIMIT, body);

  it("streams reasoning, text and a tool call", async () => {
    const rest = gate();
    model.script(["<think>Hm</think>", "One ", rest.opened, "moment.", refund], ["Done: é\n\ndata: x"]);
    const page = open(major, { body: { agent: "free" }, onToolCall: () => assert.fail("it is Rewake's") });
    void page.sendMessage({ text: "Hi" });
    await sees(page, "One");
    rest.open();
    await endsWith(page, ["Hi", '(Hm) One moment. [refund "refund 1"] Done: é\n\ndata: x']);
    assert.deepEqual(calls(page)[0]?.input, { order: 7 });
    assert.equal(page.settings.posts, 1);
  });

  it("takes only what is new, and believes the log", async () => {
    model.script(recite, recite);
    const page = open(major);
    await page.sendMessage({ text: "a" });
    const forged = page.messages.map((message) => ({
      ...message,
      parts: [{ type: "text" as const, text: "x" }],
    }));
    const other = open(major, { id: page.id, messages: forged });
    await other.sendMessage({ text: "b" });
    assert.deepEqual(screen(other), ["x", "x", "b", "a+b"]);

    const lines = ["a", "a", "b", "a+b"];
    const { messages } = await history(page.id);
    for (const posted of [messages, messages.slice(0, -1)]) {
      const again = open(major, { id: page.id, messages: posted });
      await again.sendMessage();
      await endsWith(again, lines);
    }
    assert.equal(model.requests, 2);
  });

  it("edits and regenerates, again and again", async () => {
    model.script(recite, recite, ["other"], recite, recite, recite);
    const page = open(major);
    await page.sendMessage({ text: "a" });
    await page.sendMessage({ text: "b" });
    await page.regenerate();
    await endsWith(page, ["a", "a", "b", "other"]);
    await page.sendMessage({ text: "c", messageId: page.messages[0]?.id });
    await endsWith(page, ["c", "c"]);
    await page.regenerate();
    await endsWith(page, ["c", "c"]);
    const later = await reload(major, page.id);
    await later.sendMessage({ text: "d", messageId: later.messages[0]?.id });
    await endsWith(later, ["d", "d"]);
    assert.equal(model.requests, 6);
  });

  it("regenerates an answer that is still running", async () => {
    model.script(["Slow", never], ["Quick"]);
    const page = open(major);
    void page.sendMessage({ text: "Hi" });
    await sees(page, "Slow");
    await page.stop();
    await page.regenerate();
    await endsWith(page, ["Hi", "Quick"]);
  });

  it("goes on after a reload in mid-answer, with nothing twice", async () => {
    const rest = gate();
    model.script(["First.", refund], ["Hel", rest.opened, "lo"]);
    const page = open(major, { body: { agent: "free" } });
    void page.sendMessage({ text: "Hi" });
    await sees(page, "Hel");
    await page.stop();
    assert.equal((await history(page.id)).running, true);
    const pages = [page, await reload(major, page.id)];
    for (const each of pages) void each.resumeStream();
    for (const each of pages) await until(() => each.status === "streaming").then(() => sees(each, "Hel"));
    rest.open();
    for (const each of pages) await endsWith(each, ["Hi", 'First. [refund "refund 1"] Hello']);
    assert.equal((await get(`ai-sdk/chat/${page.id}/stream`)).status, 204);
    assert.equal((await history(page.id)).running, false);
  });

  it("stops, and keeps the partial text", async () => {
    model.script(["Part", never], ["Next"]);
    const page = open(major);
    void page.sendMessage({ text: "Hi" });
    await sees(page, "Part");
    await stop(page.id);
    await endsWith(page, ["Hi", "Part"], "stopped");
    await page.sendMessage({ text: "More" });
    await endsWith(page, ["Hi", "Part", "More", "Next"]);
  });

  it("withdraws the text of a broken reply, and keeps earlier steps", async () => {
    const breaks = gate();
    model.script(["First.", refund], ["<think>No</think>Wrong", breaks.opened, { breaks: true }], ["Right"]);
    const page = open(major, { body: { agent: "free" } });
    void page.sendMessage({ text: "Hi" });
    await sees(page, "Wrong");
    breaks.open();
    await endsWith(page, ["Hi", 'First. [refund "refund 1"] Right']);
    assert.equal(JSON.stringify(page.messages).includes("Wrong"), major === 6);
  });

  it("with live=off, never gets text that is withdrawn", async () => {
    const breaks = gate();
    model.script(["Wrong", breaks.opened, { breaks: true }], ["Right"]);
    const page = open(major, { live: "off" });
    void page.sendMessage({ text: "Hi" });
    await until(() => model.requests === 1);
    const witness = open(major, { id: page.id });
    void witness.resumeStream();
    await sees(witness, "Wrong");
    breaks.open();
    await endsWith(page, ["Hi", "Right"]);
    assert.doesNotMatch(JSON.stringify(page.messages), /Wrong/);
  });

  it("shows the right text once after the runner is killed", async () => {
    model.script(["Lost", never], ["Found"]);
    const page = open(major);
    void page.sendMessage({ text: "Hi" });
    await sees(page, "Lost");
    await stack.kill("runner");
    await stack.launch("runner");
    await endsWith(page, ["Hi", "Found"]);
  });

  it("approves a call, also after a reload, and declines one", async () => {
    model.script(["May I?", refund], [refund], (last) => [String(last.includes("Too much"))]);
    const first = open(major, shop);
    await first.sendMessage({ text: "Hi" });
    await endsWith(first, ["Hi", "May I? [refund approval-requested]"], "waiting");
    const page = await reload(major, first.id, shop);
    await respond(page, true);
    await sees(page, '"refund 1"] [refund approval-requested]');
    await until(() => page.status === "ready");
    await page.resumeStream();
    await respond(page, false, "Too much");
    const lines = ["Hi", 'May I? [refund "refund 1"] [refund output-denied] true'];
    await endsWith(page, lines);

    // The first page is out of date, and its verdict comes too late.
    await respond(first, false);
    await endsWith(first, lines);
    assert.deepEqual([model.refunds, model.requests, first.settings.posts], [1, 3, 2]);
  });

  it("lets a key approve any tool", async () => {
    model.script([refund], echo);
    const page = open(major, { credential: credentials.key });
    await page.sendMessage({ text: "Hi" });
    await respond(page, true);
    await endsWith(page, ["Hi", '[refund "refund 1"] refund 1']);
  });

  it("answers a question, and then waits for staff", async () => {
    model.script([question, refund], ["Done"]);
    const page = open(major);
    await page.sendMessage({ text: "Hi" });
    const toolCallId = calls(page)[0]?.toolCallId ?? "";
    await page.addToolOutput({ tool: "question", toolCallId, output: "L" });
    await sees(page, '{"for":"staff","tool":"refund"}');
    assert.equal(page.status, "streaming");
    const waiting = page.lastMessage?.parts.find((part) => part.type === "data-waiting") as { id: string };
    await rewake("approve", page.id, waiting.id);
    await endsWith(page, ["Hi", '[question "L"] [refund "refund 1"] Done']);
  });

  it("runs client-side tools once each", async () => {
    const locate = { call: "locate", with: {} };
    model.script([locate], [locate], (last) => [String(last.includes("No signal"))]);
    let runs = 0;
    const page: Page = open(major, {
      body: OFFERS_LOCATE,
      onToolCall: ({ toolCall: { toolCallId } }) => {
        const call = { tool: "locate", toolCallId };
        if (++runs === 1) void page.addToolOutput({ ...call, output: { city: "Oslo" } });
        else void page.addToolOutput({ ...call, state: "output-error", errorText: "No signal" });
      },
    });
    void page.sendMessage({ text: "Hi" });
    await sees(page, "true");
    await endsWith(page, ["Hi", '[locate {"city":"Oslo"}] [locate output-error] true']);
    assert.deepEqual([runs, page.settings.posts], [2, 3]);
  });

  it("asks for a subagent's approval at the root", async () => {
    model.script([task("shop", [])], [refund], echo, ["Done"]);
    const page = open(major, { body: { agent: "lead" } });
    await page.sendMessage({ text: "Hi" });
    await endsWith(page, ["Hi", "[task input-available] [refund approval-requested]"], "waiting");
    await respond(page, true);
    await until(() => metadata(page).status === "answered");
    assert.match(screen(page)[1] ?? "", /^\[task .*refund 1.*\] \[refund \{"approved":true\}\] Done$/);
    assert.deepEqual([model.refunds, page.settings.posts], [1, 2]);
  });

  it("declines an open approval when the user writes instead", async () => {
    model.script([refund], recite);
    const page = open(major, shop);
    await page.sendMessage({ text: "a" });
    await page.sendMessage({ text: "b" });
    assert.equal(screen(page).at(-1), "a+b");
    assert.deepEqual(screen(await history(page.id)), ["a", "[refund output-denied]", "b", "a+b"]);
    assert.equal(model.refunds, 0);
  });

  it("carries files both ways", async () => {
    model.script((last) => [String(last.includes("the note")), { call: "camera__snap", with: {} }], ["Done"]);
    const page = open(major, { body: { agent: "photo" } });
    const url = dataUrl("the note");
    await page.sendMessage({
      text: "Hi",
      files: [{ type: "file", mediaType: "text/plain", filename: "n.txt", url }],
    });
    const answer = screen(page)[1] ?? "";
    assert.match(answer, /^true \[camera__snap .*\] data:image\/png;base64,cGhvdG8= Done$/);
    await endsWith(page, [`${url} Hi`, answer]);
    assert.deepEqual((await history(page.id)).messages[0]?.parts, page.messages[0]?.parts);
  });

  it("shows a failed turn as an error, without the provider's words", async () => {
    model.script();
    const page = open(major);
    await page.sendMessage({ text: "Hi" });
    assert.equal(page.status, "error");
    assert.doesNotMatch(page.error?.message ?? assert.fail(), /script/);
    assert.equal(metadata(page).reason, "MODEL_REJECTED");
    assert.deepEqual(metadata(await history(page.id)), metadata(page));
  });

  it("shows a token's end as an error, and resumes with a new one", async () => {
    const rest = gate();
    model.script(["Hel", rest.opened, "lo"]);
    const page = open(major, { credential: await token("ada", "--lifetime", "6s") });
    await page.sendMessage({ text: "Hi" });
    assert.deepEqual([page.status, metadata(page).reason], ["error", "TOKEN_EXPIRED"]);
    page.settings.credential = credentials.ada;
    void page.resumeStream();
    await until(() => page.status === "streaming");
    rest.open();
    await endsWith(page, ["Hi", "Hello"]);
  });
}

test("ai 6 with no setting streams, fails on a withdrawal, and recovers by resuming", LIMIT, async () => {
  const [breaks, rest] = [gate(), gate()];
  model.script(["Wrong", breaks.opened, { breaks: true }], ["Ri", rest.opened, "ght"]);
  const page = open(6, { live: "" });
  const sent = page.sendMessage({ text: "Hi" });
  await sees(page, "Wrong");
  breaks.open();
  await sent;
  assert.match(page.error?.message ?? "", /reset-step/);
  void page.resumeStream();
  await sees(page, "Ri");
  rest.open();
  await endsWith(page, ["Hi", "Right"]);
});

test("a spent budget is an error in mid-turn, and a refusal afterwards", LIMIT, async () => {
  await rewake("budgets", "set", "--subject", "poor", "--tokens", "100");
  model.reportsUsage = true;
  model.script([refund], ["Done"], recite);
  const page = open(7, { credential: await token("poor"), body: { agent: "free" } });
  await page.sendMessage({ text: "a" });
  assert.deepEqual([page.status, metadata(page).reason], ["error", "BUDGET_SPENT"]);
  await stop(page.id, page.settings.credential);
  await page.sendMessage({ text: "b" });
  assert.match(page.error?.message ?? "", /"BUDGET_SPENT"/);

  // The message that was refused is still on the screen, so it goes with the next.
  await rewake("budgets", "delete", "--subject", "poor");
  model.script(recite);
  await page.sendMessage({ text: "c" });
  assert.match(screen(page).at(-1) ?? "", /^a\W+b\W+c$/);
});

test("an outage shows as a wait, and the answer follows", LIMIT, async () => {
  model.script("overloaded", ["Back"]);
  const page = open(7);
  void page.sendMessage({ text: "Hi" });
  await sees(page, '{"for":"provider"}');
  await rewake("resume", page.id);
  await endsWith(page, ["Hi", "Back"]);
});

test("a shutdown is an error, and the answer can be resumed", LIMIT, async () => {
  const rest = gate();
  model.script(["Hel", rest.opened, "lo"]);
  const page = open(7);
  const sent = page.sendMessage({ text: "Hi" });
  await sees(page, "Hel");
  stack.signal("admission", "SIGTERM");
  await sent;
  assert.deepEqual([page.status, metadata(page).reason], ["error", "SHUTTING_DOWN"]);
  await stack.kill("admission");
  await stack.launch("admission");
  void page.resumeStream();
  await until(() => page.status === "streaming");
  rest.open();
  await endsWith(page, ["Hi", "Hello"]);
});
