// Whether all is well, and what an operator does if it is not: the overview, webhooks and the quarantine.
import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { after, test } from "node:test";
import { calls, echo, LIMIT, never, obey, Outcome, serve, task, tool, until } from "./site.js";

/** The webhook's endpoint, and a provider that is always down. */
const outside = { isUp: false, delivered: 0 };
const server = createServer((request, response) => {
  const isTaken = outside.isUp && request.url === "/hook";
  if (isTaken) outside.delivered++;
  response.writeHead(isTaken ? 204 : 503, { "retry-after": "60" }).end();
});
after(() => server.close().closeAllConnections());

process.env.HOOK_SECRET = `whsec_${randomBytes(32).toString("base64")}`;
const site = serve(async () => {
  await once(server.listen(0, "127.0.0.1"), "listening");
  const url = `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
  const hook = `url = "${url}/hook", secret_env = "HOOK_SECRET", kinds = ["input.ended"], tenants = ["hooked"]`;
  return `recovery.max_crashes = 1
    providers.flaky = { api = "openai-chat", base_url = "${url}/v1" }
    agents.unlucky = { model = "flaky/any" }
    agents.boss = { model = "local/scripted", subagents = ["default"] }
    agents.builder = { model = "local/scripted", pools = ["box"], permissions = { "*" = "allow" } }
    webhooks.hasty = { ${hook}, first_delay = "100ms", give_up_after = "1s" }
    webhooks.patient = { ${hook}, first_delay = "1h" }`;
});

test("a fresh installation says what to do next, until its first session", LIMIT, async (t) => {
  const tenant = await site.tenant(t);
  const visitor = await tenant.visit("/");
  await visitor.sees("All is well");
  await visitor.link("Start a chat").waitFor();
  assert.match(await visitor.page.locator("#runners").innerText(), /Up\s+0/);
  assert.deepEqual(await visitor.flaws(), []);
  await visitor.picture("overview-fresh");
  await tenant.api.ask("Hello");
  await visitor.page.getByRole("img", { name: /^Turns by the hour. The most was 1,/ }).waitFor();
  assert.equal(await visitor.link("Start a chat").count(), 0);
});

test("each number leads to a list with that many sessions", LIMIT, async (t) => {
  const tenant = await site.tenant(t);
  site.model.otherwise = undefined;
  for (const id of ["failed", "failed too"])
    await assert.rejects((await tenant.api.session({ id })).ask("Hi"));
  site.model.script([never]);
  const running = await tenant.api.session();
  await running.prompt("Hi");
  await until(() => site.model.requests === 1);
  site.model.otherwise = obey;
  const boss = await tenant.api.session({ agent: "boss" });
  await boss.prompt(JSON.stringify([task("default", [{ call: "refund", with: {} }])]));
  await (await tenant.api.session()).prompt(calls("refund"));
  await (await tenant.api.session({ agent: "unlucky" })).prompt("Hi");

  const visitor = await tenant.visit("/");
  const numbers = { Running: 1, Starting: 0, Waiting: 4, Failed: 2, Quarantined: 0 };
  const reasons = {
    "Needs a reply": 2,
    "With a subagent": 1,
    "Provider down": 1,
    "With a worker": 0,
    "Over budget": 0,
  };
  const lists = new Map<string, number>();
  for (const [name, number] of Object.entries({ ...numbers, ...reasons })) {
    lists.set((await visitor.link(new RegExp(`^${name} ${number}\\b`)).getAttribute("href")) ?? "", number);
  }
  assert.match(await visitor.page.locator("#providers").innerText(), /flaky\s+Down[^]*local\s+No outage/);
  await visitor.link("2 sessions failed in the last 24 hours").waitFor();
  await visitor.picture("overview-troubled");
  for (const [address, number] of lists) {
    await visitor.page.goto(address);
    assert.equal(await visitor.page.locator("main [data-steady] > [data-key]").count(), number, address);
  }
  await running.interrupt();
});

test("the charts have their figures as text, by the hour and by the day", LIMIT, async (t) => {
  const tenant = await site.tenant(t);
  site.model.reportsUsage = true;
  for (const text of ["One", "Two"]) await tenant.api.ask(text);
  site.model.otherwise = undefined;
  await assert.rejects(tenant.api.ask("Three"));
  const visitor = await tenant.visit("/");
  for (const [period, unit, rows] of [
    ["24 hours", "hour", 24],
    ["30 days", "day", 30],
  ] as const) {
    await visitor.link(period).click();
    await visitor.page.getByRole("img", { name: `Cost by the ${unit}. The most was 0.000` }).waitFor();
    const turns = visitor.page.locator("[data-key=Turns]");
    assert.equal(await turns.locator("tbody tr").count(), rows);
    const sum = async (column: number) =>
      (await turns.locator(`td:nth-child(${column})`).allTextContents()).reduce(
        (all, it) => all + Number(it),
        0,
      );
    assert.deepEqual([await sum(2), await sum(3), await sum(4)], [2, 0, 1]);
    await visitor.link("0.0009").waitFor();
  }
  for (const [chart, sessions] of Object.entries({ Turns: 3, "Failed turns": 1 })) {
    await visitor.page.goto("/");
    await visitor.page.locator(`[data-key="${chart}"] .total a`).click();
    await visitor.page.waitForURL(/from=/);
    assert.equal(await visitor.page.locator("main [data-steady] > [data-key]").count(), sessions, chart);
  }
});

test("a key that is no operator's is told that its sessions get no runner", LIMIT, async (t) => {
  const tenant = await site.tenant(t);
  const reader = await tenant.visit("/", { scopes: ["read"] });
  await site.kill("runner");
  await (await tenant.api.session()).prompt("Hello");
  await site.sql(
    `UPDATE wakes SET falls_due_at = now() - interval '1 minute' WHERE tenant = '${tenant.name}'`,
  );
  await reader.link("1 session queueing for a runner").waitFor();
  await site.launch("runner");
  await reader.sees("All is well");
});

test("the overview shows what the key may see, and goes on without Recovery", LIMIT, async (t) => {
  const tenant = await site.tenant(t);
  await tenant.api.ask("Hello");
  const reader = await tenant.visit("/", { scopes: ["read"] });
  assert.deepEqual(await reader.page.locator("h2:visible").allTextContents(), [
    "All is well",
    "Turns",
    "Failed turns",
    "Providers",
  ]);
  const operator = await tenant.visit("/", { scopes: ["operator"] });
  await operator.sees("Runners");
  assert.equal(await operator.page.locator(".tile").count(), 0);

  const visitor = await tenant.visit("/");
  await site.kill("recovery");
  await visitor.sees("Recovery is not answering");
  await visitor.link(/^Running 0/).waitFor();
  await site.launch("recovery");
  await visitor.sees("All is well");
});

test("a pool shows its workers, and the calls that wait once they are gone", LIMIT, async (t) => {
  const tenant = await site.tenant(t);
  const worker = tenant.api.worker("box", {
    tools: { build: tool("Builds.", { type: "object" }, () => "built") },
  });
  const working = worker.run();
  const visitor = await tenant.visit("/");
  await visitor.page.getByRole("row", { name: `box of ${tenant.name} 1 0 0` }).waitFor();
  await worker.stop();
  await working;
  site.model.otherwise = obey;
  const session = await tenant.api.session({ agent: "builder" });
  await session.prompt(calls("build"));
  await visitor.link("Calls wait in a pool that has no worker").waitFor();
  await visitor.sees("Calls to build wait since");
  await visitor.link("With a worker 1").waitFor();
  await visitor.picture("overview-pool");
  await session.interrupt();
});

test("deliveries that wait or have failed are listed, and sent again", LIMIT, async (t) => {
  const tenant = await site.tenant(t, "hooked");
  for (const id of ["one", "two"]) await (await tenant.api.session({ id })).ask("Hi");
  const visitor = await tenant.visit("/");
  await visitor.link("2 deliveries to hasty failed").click();
  await visitor.sees("it answered 503");
  assert.equal(await visitor.button("Send again").count(), 2);
  assert.deepEqual(await visitor.flaws(), []);
  outside.isUp = true;
  await visitor.button("Send again").first().click();
  await until(() => outside.delivered === 1);
  // Until Recovery has recorded that, it would be sent again with the other.
  const left = "SELECT count(*) FROM deliveries WHERE webhook = 'hasty'";
  await until(async () => Number(await site.sql(left)) === 1);
  await visitor.button("Send all again").click();
  await visitor.confirm();
  await visitor.sees("No delivery has failed");
  await until(() => outside.delivered === 2);

  await visitor.page.goto("/webhooks");
  await visitor.page.locator("[data-key=patient]").getByRole("link", { name: "2" }).click();
  await visitor.button("Send now").first().click();
  await until(() => outside.delivered === 3);
});

test("the quarantine says why, and a session is retried or discarded", LIMIT, async (t) => {
  const tenant = await site.tenant(t);
  const visitor = await tenant.visit("/quarantine");
  await visitor.sees("Nothing is in quarantine");
  // A crash counts against a session that is alone on its runner.
  const crash = async (id: string) => {
    site.model.script([never]);
    const session = await tenant.api.session({ id });
    await session.prompt("Hi");
    await until(() => site.model.requests === 1);
    await site.kill("runner");
    await site.launch("runner");
    const card = visitor.page.getByRole("article").filter({ has: visitor.link(id) });
    await card.getByText("Crashed 1 time").waitFor();
    return { card, outcome: async () => (await session.get()).lastOutcome };
  };
  const [retried, discarded] = [await crash("first"), await crash("second")];
  const overview = await tenant.visit("/");
  await overview.link("2 sessions in quarantine").waitFor();
  await overview.link(/^Quarantined 2/).click();
  await overview.page.waitForURL(/status=quarantined/);
  assert.equal(await overview.page.locator("main [data-steady] > [data-key]").count(), 2);

  await overview.page.goto("/sessions/second/timeline");
  const ongoing = overview.page.locator("#timeline li", { hasText: "ongoing" }).locator(".what");
  assert.deepEqual(await ongoing.allInnerTexts(), ["Quarantined"]);

  site.model.otherwise = echo;
  await retried.card.getByRole("button", { name: "Retry" }).click();
  await until(async () => (await retried.outcome()) === Outcome.ANSWERED);
  await discarded.card.getByRole("button", { name: "Discard the turn" }).click();
  await visitor.confirm();
  await until(async () => (await discarded.outcome()) === Outcome.INTERRUPTED);
});
