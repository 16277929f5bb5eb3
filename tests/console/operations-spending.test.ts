// Spending is summed, and budgets are set.
import assert from "node:assert/strict";
import { test } from "node:test";
import { REFUSALS, serveOperations } from "./operations.js";
import { BudgetPeriod, BudgetScope, collect, LIMIT } from "./site.js";

const site = serveOperations();

test("is summed by day, subject, agent and model", LIMIT, async (t) => {
  const tenant = await site.tenant(t);
  site.model.reportsUsage = true;
  const visitor = await tenant.visit("/spending");
  await visitor.sees("Nothing was spent");
  for (const subject of ["ada", "bob", "bob", "bob", "bob"])
    await (await tenant.api.session({ subject })).ask("Hi");
  await (await tenant.api.session({ agent: "free" })).ask("Hi");
  const rows = async (tab: string) => {
    await visitor.page.goto((await visitor.link(tab).getAttribute("href")) ?? "");
    const texts = await visitor.page.locator(".listing tbody tr").allInnerTexts();
    return texts.map((text) => text.replace(/\s+/g, " "));
  };
  assert.deepEqual(await rows("By subject"), [
    "bob 4 400 40 0.0018 80%",
    `ada 1 100 10 ${(0.00045).toFixed(4)} 20%`,
    "No subject 1 100 10 unknown 0%",
  ]);
  await visitor.sees("The cost leaves out 1 request");
  assert.match((await rows("By agent")).join(), /^default 5 .*,free 1 /);
  assert.match((await rows("By model")).join(), /^local\/scripted 5 .*,local\/free 1 /);
  assert.match((await rows("By day")).join(), /^\d{4}-\d\d-\d\d \d /);
});

test("a budget is set, raised and removed", LIMIT, async (t) => {
  const tenant = await site.tenant(t);
  site.model.reportsUsage = true;
  const session = await tenant.api.session({ subject: "ada" });
  await session.ask("Hi");
  const visitor = await tenant.visit("/spending/budgets", { scopes: ["read", "manage"], ...REFUSALS });
  await visitor.sees("No budgets");
  assert.equal(await visitor.page.getByRole("option", { name: "The whole tenant" }).count(), 0);
  await visitor.field("Subject or session id").fill("ada");
  // A month could end during the test.
  await visitor.page.locator("select[name=period]").selectOption("For all time");
  await visitor.field("Cost").fill("$5");
  await visitor.button("Set the budget").click();
  await visitor.sees("must be a decimal");
  await visitor.field("Cost").fill("5");
  await visitor.field("Tokens").fill("100");
  await visitor.button("Set the budget").click();
  await visitor.sees("110 of 100 tokens");
  await assert.rejects(session.ask("More"), /budget/);

  await visitor.link("Change").click();
  await visitor.sees("Change the budget");
  await visitor.field("Tokens").fill("1000");
  await visitor.button("Set the budget").click();
  await visitor.sees("110 of 1,000 tokens");
  assert.deepEqual(
    (await collect(tenant.api.budgets())).map(({ cost }) => Number(cost)),
    [5],
  );
  assert.equal(await session.ask("More"), "More");
  await visitor.button("Remove").click();
  await visitor.confirm();
  await visitor.sees("No budgets");
  assert.deepEqual(await collect(tenant.api.budgets()), []);
});

test("a new budget does not replace one that is there", LIMIT, async (t) => {
  const tenant = await site.tenant(t);
  await tenant.api.setBudget({
    scope: BudgetScope.SUBJECT,
    id: "ada",
    period: BudgetPeriod.MONTH,
    cost: "5",
  });
  const visitor = await tenant.visit("/spending/budgets", REFUSALS);
  await visitor.field("Subject or session id").fill(" ada ");
  await visitor.field("Tokens").fill("100");
  await visitor.button("Set the budget").click();
  await visitor.sees("There is already such a budget for this period. Use “Change”");
  const budgets = await collect(tenant.api.budgets());
  assert.deepEqual(
    budgets.map(({ id, cost, tokens }) => [id, Number(cost), tokens]),
    [["ada", 5, undefined]],
  );

  // As a second try would.
  await visitor.field("Tokens").fill("");
  await visitor.field("Cost").fill("5");
  await visitor.button("Set the budget").click();
  await visitor.sees("The budget is set.");
});
