import assert from "node:assert/strict";
import { once } from "node:events";
import { type AddressInfo, connect, createServer } from "node:net";
import { after, before, test } from "node:test";
import { Rewake, tool } from "rewake";
import { Rewake as WebRewake } from "rewake/web";
import { echo, gate, never } from "./model.js";
import { collect, LIMIT, Stack } from "./stack.js";

const stack = new Stack();
const { model } = stack;
before(() => stack.start(), LIMIT);
after(() => stack.stop());

const [HEAD, TAIL] = ["\uFEFFGrüße 🌍, ", "and 再见."];

for (const [protocol, Client] of [
  ["gRPC", Rewake],
  ["gRPC-Web", WebRewake],
] as const) {
  test(`over ${protocol}, the text comes once when admission is killed in mid-reply`, LIMIT, async () => {
    const [killed, resumed] = [gate(), gate()];
    model.script([HEAD, killed.opened, TAIL, resumed.opened, "!"]);
    const turn = await (await new Client({ url: stack.url }).session()).prompt("hi");
    let printed = "";
    let restart: Promise<void> | undefined;
    for await (const chunk of turn.chunks()) {
      printed += chunk;
      restart ??= stack
        .kill("admission")
        .then(killed.open)
        .then(() => stack.launch("admission"));
      if (printed.endsWith(TAIL)) resumed.open();
    }
    await restart;
    assert.deepEqual([printed, model.requests], [`${HEAD}${TAIL}!`, 1]);
  });
}

test("the text comes once when admission and runner are killed in mid-reply", LIMIT, async () => {
  model.script([{ call: "count", with: {} }], [HEAD, never], [HEAD, TAIL]);
  let runs = 0;
  const count = tool("Counts.", { type: "object" }, () => ++runs);
  const session = await new Rewake({ url: stack.url }).session({ tools: { count } });
  const turn = await session.prompt("hi");
  const updates = collect(turn);
  let printed = "";
  for await (const chunk of turn.chunks()) {
    printed += chunk;
    if (printed !== HEAD) continue;
    await Promise.all([stack.kill("admission"), stack.kill("runner")]);
    await Promise.all([stack.launch("admission"), stack.launch("runner")]);
  }
  assert.deepEqual(
    [printed, (await updates).at(-1)?.text, runs, model.requests],
    [HEAD + TAIL, HEAD + TAIL, 1, 3],
  );
});

test("a tool's result outlasts an outage that its reader gave up on", LIMIT, async () => {
  model.script([{ call: "count", with: {} }], echo);
  let runs = 0;
  const returned = gate();
  const count = tool("Counts.", { type: "object" }, async () => {
    await stack.kill("admission");
    returned.open();
    return ++runs;
  });
  const session = await new Rewake({ url: stack.url, outageTimeoutMs: 0 }).session({ tools: { count } });
  await assert.rejects((await session.prompt("hi", { inputId: "outlasts" })).result(), { name: "CallError" });
  await returned.opened;
  await stack.launch("admission");
  const again = await new Rewake({ url: stack.url })
    .attach(session.id, { tools: { count } })
    .prompt("hi", { inputId: "outlasts" });
  assert.deepEqual([(await again.result()).text, runs], ["1", 1]);
});

test("a prompt whose receipt is lost is recorded once", LIMIT, async (t) => {
  model.script(["once"]);
  let receipts = 0;
  // Over HTTP/1.1 a receipt can be told by the input's id in it.
  const proxy = createServer((near) => {
    const far = connect(Number(new URL(stack.url).port), "127.0.0.1");
    const close = () => [near.destroy(), far.destroy()];
    near.on("error", close).pipe(far).on("error", close);
    // The events that follow a receipt have such ids too.
    let hasReceipt = false;
    far.on("data", (data: Buffer) => {
      const isReceipt = !hasReceipt && data.includes("msg_");
      hasReceipt ||= isReceipt;
      if (isReceipt && ++receipts === 1) close();
      else near.write(data);
    });
    t.after(close);
  });
  await once(proxy.listen(0, "127.0.0.1"), "listening");
  t.after(() => proxy.close());
  const session = await new WebRewake({
    url: `http://127.0.0.1:${(proxy.address() as AddressInfo).port}`,
  }).session();
  const turn = await session.prompt("hi");
  assert.equal(receipts, 2);
  assert.equal((await turn.result()).text, "once");
  assert.equal((await collect(session.inputs())).length, 1);
});
