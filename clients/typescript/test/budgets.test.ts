import assert from "node:assert/strict";
import { after, before, test } from "node:test";
import { BudgetError, BudgetPeriod, BudgetScope, Code, ErrorReason, Rewake, UsageGrouping } from "rewake";
import { obey, task } from "./model.js";
import { collect, first, LIMIT, Stack, until } from "./stack.js";

const stack = new Stack();
const { model } = stack;
let rewake: Rewake;
before(async () => {
  await stack.start(
    `agents.lead = { model = "local/scripted", subagents = ["default"] }
     agents.unpriced = { model = "local/other" }`,
  );
  rewake = new Rewake({ url: stack.url });
  [model.otherwise, model.reportsUsage] = [obey, true];
}, LIMIT);
after(() => stack.stop());

test("a spent budget refuses a prompt at once, until it is removed", LIMIT, async () => {
  // The end of a month would reset what has been spent.
  await until(() => new Date().getUTCMonth() === new Date(Date.now() + 30_000).getUTCMonth());
  const key = { scope: BudgetScope.SUBJECT, id: "ada", period: BudgetPeriod.MONTH };
  await assert.rejects(rewake.setBudget({ ...key, cost: 0.1 as never }), /cost must be a string/);
  await assert.rejects(rewake.setBudget({ ...key, cost: "much" }), { code: Code.InvalidArgument });
  await rewake.setBudget({ ...key, cost: "0.0004" });
  const session = await rewake.session({ subject: "ada" });
  assert.equal(await session.ask('["one"]'), "one");
  await assert.rejects(session.ask('["two"]'), (error) => {
    assert.ok(error instanceof BudgetError);
    assert.equal(error.reason, ErrorReason.BUDGET_SPENT);
    return error.message.includes("ada");
  });
  const budgets = await collect(rewake.budgets({ sessionId: session.id }));
  assert.deepEqual(
    budgets.map(({ cost, spentCost, spentTokens }) => [cost, spentCost, spentTokens]),
    [["0.0004", "0.00045", 110n]],
  );
  await rewake.deleteBudget(key);
  assert.deepEqual(await collect(rewake.budgets({ subject: "ada" })), []);
  assert.equal(await session.ask('["two"]'), "two");
});

for (const [who, agent, action] of [
  ["the turn", "default", { call: "refund", with: {} }],
  ["a child", "lead", task("default", ["refund 1"])],
] as const) {
  test(`readers show that ${who} waits for a budget, and go on when it is raised`, LIMIT, async () => {
    model.script();
    const session = await rewake.session({ agent, onApproval: () => ({ approve: true }) });
    const key = { scope: BudgetScope.SESSION, id: session.id };
    await rewake.setBudget({ ...key, tokens: 100n });
    const turn = await session.prompt(JSON.stringify([action]));
    const updates = collect(turn);
    const { overBudget, outage } = await first(turn, (update) => update.overBudget);
    assert.equal(overBudget?.reason, ErrorReason.BUDGET_SPENT);
    assert.deepEqual(outage?.error, agent === "lead" ? undefined : overBudget);
    assert.ok((await first(session.watch(), (update) => update.overBudget)).isBusy);
    assert.equal(model.requests, 1);

    await rewake.setBudget({ ...key, tokens: 1000n });
    const last = (await updates).at(-1);
    assert.match(last?.text ?? "", /^refund 1/);
    assert.deepEqual([last?.overBudget, last?.outage], [undefined, undefined]);
  });
}

test("totals come by group, with exact costs, and an unknown cost is not zero", LIMIT, async () => {
  const subject = "bob";
  const root = await rewake.session({ subject, agent: "lead" });
  await root.ask(JSON.stringify([task("default", ["hi"])]));
  await (await rewake.session({ subject, agent: "unpriced" })).ask('["hi"]');
  const { cost, unknownCostRequests, groups } = await rewake.sumUsage({
    subject,
    groupBy: UsageGrouping.AGENT,
  });
  assert.deepEqual([cost, unknownCostRequests], ["0.00135", 1n]);
  assert.deepEqual(
    groups.map(({ key, totals }) => [key, totals?.cost, totals?.unknownCostRequests]),
    [
      ["default", "0.00045", 0n],
      ["lead", "0.0009", 0n],
      ["unpriced", "0", 1n],
    ],
  );
  assert.equal((await root.sumUsage()).cost, "0.00135");
  const records = await collect(rewake.usage({ subject }));
  assert.deepEqual(records.map((record) => record.cost).sort(), ["", "0.00045", "0.00045", "0.00045"]);
});
