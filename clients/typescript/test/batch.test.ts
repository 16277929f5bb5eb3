import assert from "node:assert/strict";
import { once } from "node:events";
import { after, before, beforeEach, test } from "node:test";
import {
  type BatchResult,
  BudgetError,
  BudgetScope,
  ErrorReason,
  Outcome,
  ReplyNeededError,
  Rewake,
  tool,
  TurnError,
} from "rewake";
import { z } from "zod";
import { calls, echo, gate, never, obey, task } from "./model.js";
import { collect, LIMIT, Stack, until } from "./stack.js";

const stack = new Stack();
const { model } = stack;
let rewake: Rewake;
before(async () => {
  await stack.start(`agents.lead = { model = "local/scripted", subagents = ["default"] }
    recovery.max_crashes = 1`);
  rewake = new Rewake({ url: stack.url });
  [model.otherwise, model.reportsUsage] = [obey, true];
}, LIMIT);
beforeEach(() => model.script());
after(() => stack.stop());

/** Sooner than a batch looks at a prompt of which it has had no notice. */
const soon = () => ({ signal: AbortSignal.timeout(25_000) });
const say = (text: string) => JSON.stringify([text]);
const ending = (result: BatchResult<unknown, unknown>) => {
  if (!result.error) return result.text;
  return result.error instanceof TurnError ? Outcome[result.error.outcome] : ErrorReason[result.error.reason];
};

test("results come as they end, over one stream, with a bound on those in flight", LIMIT, async (t) => {
  const streams = (["followFeed", "subscribe", "wait"] as const).map((name) =>
    t.mock.method(rewake.stub, name),
  );
  const warnings = t.mock.method(process, "emitWarning");
  const slow = gate();
  model.script([slow.opened, "slow"]);
  const texts: string[] = [];
  let most = 0;
  async function* prompts() {
    yield "first";
    await until(() => model.requests === 1);
    for (let n = 2; n <= 40; n++) {
      most = Math.max(most, n - texts.length);
      yield say(`answer ${n}`);
    }
  }
  for await (const result of rewake.batch(prompts(), { maxInFlight: 12, ...soon() })) {
    if (result.item !== "first") assert.equal(say(ending(result)), result.item);
    if (texts.push(ending(result)) === 39) slow.open();
  }
  assert.deepEqual([texts.at(-1), new Set(texts).size], ["slow", 40]);
  assert.ok(most >= 12 && most <= 13, `${most} were in flight, with one that was being handed over`);
  assert.deepEqual(
    [...streams, warnings].map(({ mock }) => mock.callCount()),
    [1, 0, 0, 0],
  );
});

test("a prompt that fails or is refused has a result, and the others go on", LIMIT, async () => {
  await rewake.setBudget({ scope: BudgetScope.SUBJECT, id: "poor", tokens: 1n });
  model.script(["spent"], ['{"n": 1}'], ['{"n": 2}']);
  await (await rewake.session({ subject: "poor" })).ask("hi");
  const prompts = [
    { text: "hi", session: { agent: "nobody" } },
    { text: "hi", session: { subject: "poor" } },
    "one",
    "two",
  ];
  const outputSchema = z.object({ n: z.number().refine((n) => n > 1) });
  const results = await collect(rewake.batch(prompts, { outputSchema, maxInFlight: 1, ...soon() }));
  assert.deepEqual(
    results.map((result) => (result.error ? result.error.reason : result.output)),
    [ErrorReason.UNKNOWN_AGENT, ErrorReason.BUDGET_SPENT, ErrorReason.INVALID_OUTPUT, { n: 2 }],
  );
  assert.ok(results[1]?.error instanceof BudgetError);
});

test("bad arguments, and what a handler or the prompts throw, end the batch", LIMIT, async () => {
  assert.throws(() => rewake.batch([], { maxInFlight: 0 }), /maxInFlight must be/);
  await assert.rejects(collect(rewake.batch("hello")), /not one string/);
  assert.deepEqual(await collect(rewake.batch([])), []);
  const fail = () => assert.fail("mine");
  await assert.rejects(collect(rewake.batch({ [Symbol.iterator]: fail })), /mine/);
  await assert.rejects(collect(rewake.batch([calls("refund")], { onApproval: fail })), /mine/);
});

for (const [name, act, expected] of [
  ["interrupted", "interrupt", "INTERRUPTED"],
  ["deleted", "delete", "SESSION_NOT_FOUND"],
] as const) {
  test(`a running and a queued prompt end when their session is ${name}`, LIMIT, async () => {
    model.script([never]);
    const session = await rewake.session();
    const prompts = ["a", "b"].map((text) => ({ text, session: { id: session.id } }));
    const results = collect(rewake.batch(prompts, soon()));
    await until(async () => model.requests === 1 && (await collect(session.inputs())).length === 2);
    await session[act]();
    assert.deepEqual((await results).map(ending), [expected, expected]);
  });
}

test("a prompt ends when its subject is erased, notices and all", LIMIT, async (t) => {
  const setTimer = setTimeout;
  t.mock.method(globalThis, "setTimeout", (run: () => void, ms: number) =>
    setTimer(run, ms === 30_000 ? 200 : ms),
  );
  model.script([never]);
  const results = collect(rewake.batch([{ text: "a", session: { subject: "gone" } }]));
  await until(() => model.requests === 1);
  await rewake.eraseSubject("gone");
  assert.deepEqual((await results).map(ending), ["SESSION_NOT_FOUND"]);
});

test("tools and handlers serve the prompts, and their subagents", LIMIT, async () => {
  const prompts = [
    { text: calls("clock") },
    { text: JSON.stringify([task("default", [{ call: "refund", with: {} }])]), session: { agent: "lead" } },
  ];
  const results = await collect(
    rewake.batch(prompts, {
      tools: { clock: tool("Tells the time.", z.object({}), () => "noon") },
      onApproval: () => ({ approve: true }),
      maxInFlight: 1,
      ...soon(),
    }),
  );
  assert.match(results.map(ending).join(), /^noon,.*refund 1/s);
});

test(
  "a request that nobody takes is a result, also in a second run, unless it is waited for",
  LIMIT,
  async () => {
    const prompts = [{ text: calls("refund"), session: { id: "asks" }, inputId: "asks" }];
    for (const onApproval of [undefined, () => undefined]) {
      const [result] = await collect(rewake.batch(prompts, { onApproval, ...soon() }));
      assert.ok(result?.error instanceof ReplyNeededError);
      assert.deepEqual(
        result.error.requests.map(({ tool }) => tool),
        ["refund"],
      );
    }
    const results = rewake.batch(prompts, {
      waitForReplies: true,
      onApproval: ({ request }) => void setTimeout(() => void rewake.reply(request, { approve: true }), 200),
      ...soon(),
    });
    assert.deepEqual((await collect(results)).map(ending), ["refund 1"]);
  },
);

test("a handler is told when somebody else has replied", LIMIT, async () => {
  let told: Promise<unknown> | undefined;
  const results = rewake.batch([calls("refund")], {
    onApproval: async ({ request, signal }) => {
      told = once(signal, "abort");
      await rewake.reply(request, { approve: true });
      await never;
      return undefined;
    },
    ...soon(),
  });
  assert.deepEqual((await collect(results)).map(ending), ["refund 1"]);
  assert.ok(await told);
});

test("a signal stops the waiting, and a second run picks the answer up", LIMIT, async () => {
  const answer = gate();
  model.script([answer.opened, "late"]);
  const prompts = [{ text: "a", session: { id: "late" }, inputId: "late" }];
  const stop = new AbortController();
  const stopped = collect(rewake.batch(prompts, { signal: stop.signal }));
  await until(() => model.requests === 1);
  stop.abort();
  await assert.rejects(stopped, { name: "AbortError" });
  answer.open();
  assert.deepEqual((await collect(rewake.batch(prompts, soon()))).map(ending), ["late"]);
  assert.equal(model.requests, 1);
});

test("results that come while Admission is dead are not lost", LIMIT, async () => {
  const killed = gate();
  model.script([killed.opened, "a"], [killed.opened, "b"]);
  const results = collect(rewake.batch(["1", "2"], soon()));
  await until(() => model.requests === 2);
  await stack.kill("admission");
  killed.open();
  await stack.launch("admission");
  assert.deepEqual((await results).map(ending).sort(), ["a", "b"]);
});

test("a prompt ends when its session is quarantined", LIMIT, async () => {
  model.script([never], echo);
  const results = collect(rewake.batch(["a"], soon()));
  await until(() => model.requests === 1);
  await stack.kill("runner");
  await stack.launch("runner");
  assert.deepEqual((await results).map(ending), ["QUARANTINED"]);
});
