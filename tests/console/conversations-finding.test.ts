// Finding a conversation: filters, search and pages.
import assert from "node:assert/strict";
import { test } from "node:test";
import { answers, listed, REFUND, serveConversations } from "./conversations.js";
import { collect, LIMIT, until } from "./site.js";

const site = serveConversations();
const { model } = site;

test("each filter has an address, and a wrong one says what is wrong", LIMIT, async (t) => {
  const tenant = await site.tenant(t);
  const visitor = await tenant.visit("/sessions");
  await visitor.sees("No conversations yet");
  model.script(["Fine."], [REFUND]);
  model.otherwise = undefined;
  const { api } = tenant;
  const tea = await api.session({ id: "tea", subject: "ada", labels: { plan: "a=b" } });
  await api.session({ id: "new", agent: "guided" });
  await tea.ask("Which OOLONG is best?");
  await (await api.session({ id: "parked" })).prompt("Refund me");
  await until(async () => (await collect(api.requests())).length > 0);
  await assert.rejects((await api.session({ id: "failed" })).ask("Hello"));
  await visitor.sees("Which OOLONG is best?");

  const all = ["failed", "parked", "tea", "new"];
  const expected = {
    "": all,
    "q=oolong": ["tea"],
    "q=ark": ["parked"],
    "subject=ada": ["tea"],
    "label=plan%3Da%3Db": ["tea"],
    "agent=guided": ["new"],
    "status=parked": ["parked"],
    "waits=reply": ["parked"],
    "waits=budget": [],
    "outcome=failed&reason=model_rejected&ended_from=2020-01-01T00:00": ["failed"],
    "ended_to=2020-01-01T00:00": [],
    "from=2020-01-01T00:00:00%2B02:00&to=2999-01-01T00:00": all,
    "to=2020-01-01T00:00": [],
  };
  for (const [query, ids] of Object.entries(expected)) {
    await visitor.page.goto(`/sessions?${query}`);
    assert.deepEqual(await listed(visitor), ids, query);
  }
  await visitor.sees("No conversation matches");
  for (const query of ["status=asleep", "from=yesterday", "label=plan", "reason=whim", "page=nonsense"]) {
    await visitor.page.goto(`/sessions?${query}`);
    assert.match(await visitor.page.getByRole("alert").innerText(), new RegExp(query.split("=")[0] ?? ""));
  }

  await visitor.link("Conversations").click();
  await visitor.page.getByLabel("Outcome").selectOption("Answered");
  await visitor.field("Title or id").fill("best");
  await visitor.field("Title or id").press("Enter");
  await visitor.page.waitForURL(/q=best/);
  await visitor.link("Which OOLONG is best?").click();
  await answers(visitor, "Fine.");
  await visitor.page.goBack();
  assert.deepEqual(await listed(visitor), ["tea"]);
});

test("beyond a search's reach an id is found at once, and a title by going on", LIMIT, async (t) => {
  const tenant = await site.tenant(t);
  await tenant.api.session({ id: "../old one", title: "Ancient" });
  await tenant.api.session({ id: "model", title: "Newer" });
  const columns = await site.sql(`SELECT string_agg(column_name, ', ') FROM information_schema.columns
    WHERE table_name = 'sessions' AND column_name NOT IN ('id', 'ordinal') AND is_generated = 'NEVER'`);
  await site.sql(`INSERT INTO sessions (id, ${columns}) SELECT 'copy-' || n, ${columns}
    FROM sessions, generate_series(1, 100000) AS n WHERE tenant = '${tenant.name}' AND id = 'model';
    ANALYZE sessions`);

  const visitor = await tenant.visit("/sessions");
  const firstPage = await listed(visitor);
  await visitor.link("Next page").click();
  await visitor.link("First page").waitFor();
  assert.equal(new Set([...firstPage, ...(await listed(visitor))]).size, 100);

  await visitor.page.goto("/sessions?q=ancient");
  await visitor.sees("No match so far");
  // A page also ends after a time, so their number depends on the machine.
  const further = visitor.link("Search further back");
  do await visitor.page.goto((await further.getAttribute("href")) ?? "");
  while (await further.count());
  await visitor.link("Ancient").waitFor();
  await visitor.page.goto("/sessions?q=../old+one");
  await visitor.link("Ancient").click();
  await visitor.sees("Nothing has been said yet");
});
