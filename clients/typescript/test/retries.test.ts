import assert from "node:assert/strict";
import { after, before, test, type TestContext } from "node:test";
import { Code, ConnectError } from "@connectrpc/connect";
import { ErrorReason, Outcome, Rewake } from "rewake";
import { Rewake as WebRewake } from "rewake/web";
import { gate, never } from "./model.js";
import { collect, LIMIT, Stack } from "./stack.js";

const stack = new Stack();
const { model } = stack;
before(() => stack.start('admission = { heartbeat_interval = "1s", max_pending_inputs = 1 }'), LIMIT);
after(() => stack.stop());

function loseFirstReceipt(
  t: TestContext,
  { stub }: Rewake,
  method: "interrupt" | "resume",
  meanwhile: () => Promise<unknown>,
) {
  const send = stub[method];
  const lossy = async (request: { sessionId?: string; idempotencyKey?: string }) => {
    await send(request);
    await meanwhile();
    throw new ConnectError("lost", Code.Unavailable);
  };
  t.mock.method(stub, method, lossy, { times: 1 });
}

test("a retried interrupt spares a later turn", LIMIT, async (t) => {
  const retried = gate();
  model.script(["first", never], ["second", retried.opened]);
  const rewake = new Rewake({ url: stack.url });
  const session = await rewake.session();
  const first = await session.prompt("a");
  for await (const { text } of first) if (text) break;
  loseFirstReceipt(t, rewake, "interrupt", async () => {
    await assert.rejects(first.result(), { reason: ErrorReason.INTERRUPTED });
    for await (const { text } of await session.prompt("b", { inputId: "spared" })) if (text) break;
  });
  await session.interrupt();
  retried.open();
  assert.equal((await (await session.turn("spared")).result()).text, "second");
});

test("a retried resume starts no later turn", LIMIT, async (t) => {
  model.script(["done"]);
  const rewake = new Rewake({ url: stack.url });
  const session = await rewake.session();
  const turn = await session.prompt("a", { resume: false });
  loseFirstReceipt(t, rewake, "resume", () => turn.result());
  await session.resume();
  assert.equal((await collect(session.events())).filter(({ kind }) => kind.case === "resumed").length, 1);
});

test("an update says that the provider is down", LIMIT, async () => {
  model.script("overloaded");
  const session = await new Rewake({ url: stack.url }).session();
  const turn = await session.prompt("a");
  for await (const { outage } of turn) {
    if (!outage) continue;
    assert.equal(outage.error?.reason, ErrorReason.MODEL_UNAVAILABLE);
    break;
  }
  await session.interrupt();
  await assert.rejects(turn.result(), { reason: ErrorReason.INTERRUPTED });
});

test("a failed turn is run again", LIMIT, async () => {
  model.script();
  const rewake = new Rewake({ url: stack.url });
  const session = await rewake.session();
  await assert.rejects((await session.prompt("a")).result(), { reason: ErrorReason.MODEL_REJECTED });
  model.script(["now"]);
  assert.equal(await session.retryTurn(), true);
  assert.equal((await rewake.stub.wait({ sessionId: session.id })).outcome, Outcome.ANSWERED);
  assert.equal(await session.retryTurn(), false);
});

test("a full count is thrown without a retry", LIMIT, async (t) => {
  const rewake = new Rewake({ url: stack.url });
  const session = await rewake.session();
  await session.prompt("a", { resume: false });
  const mocks = [t.mock.method(rewake.stub, "promptAndSubscribe"), t.mock.method(rewake.stub, "prompt")];
  await assert.rejects(session.prompt("b", { resume: false }), { reason: ErrorReason.LIMIT_REACHED });
  assert.deepEqual(
    mocks.map(({ mock }) => mock.callCount()),
    [1, 1],
  );
});

test("a rate limit is sat out", LIMIT, async (t) => {
  const limited = new Stack();
  t.after(() => limited.stop());
  await limited.start("admission.max_requests_per_second = 1");
  const patient = await new Rewake({ url: limited.url }).session();
  const impatient = new Rewake({ url: limited.url, outageTimeoutMs: 0 }).attach(patient.id);
  const flood = async () => {
    for (let count = 0; count < 100; count++) await impatient.get();
  };
  await assert.rejects(flood, { reason: ErrorReason.RATE_LIMITED });
  assert.deepEqual([(await patient.get()).id, (await patient.get()).id], [patient.id, patient.id]);
});

for (const [protocol, Client] of [
  ["gRPC", Rewake],
  ["gRPC-Web", WebRewake],
] as const) {
  test(`over ${protocol}, a silent subscription resumes from its cursor`, LIMIT, async (t) => {
    const rewake = new Client({ url: stack.url });
    const { subscribe } = rewake.stub;
    const opened: Parameters<typeof subscribe>[] = [];
    t.after(() => stack.signal("admission", "SIGCONT"));
    t.mock.method(rewake.stub, "subscribe", (...call: Parameters<typeof subscribe>) => {
      stack.signal("admission", "SIGCONT");
      opened.push(call);
      return subscribe(...call);
    });
    const seen = [];
    for await (const item of (await rewake.session()).subscribe()) {
      if (seen.push(item.case) === 3) break;
      if (item.case === "caughtUp") stack.signal("admission", "SIGSTOP");
    }
    assert.deepEqual(seen, ["event", "caughtUp", "caughtUp"]);
    assert.deepEqual(
      opened.map(([{ afterSeq }]) => afterSeq),
      [0n, 1n],
    );
    assert.match(String(opened[0]?.[1]?.signal?.reason), /silent for 2000 ms/);
  });
}
