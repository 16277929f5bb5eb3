// Finding, reading and steering conversations.
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { describe, test } from "node:test";
import {
  BudgetScope,
  collect,
  Delivery,
  echo,
  gate,
  LIMIT,
  never,
  obey,
  PHONE,
  serve,
  task,
  type Tenant,
  tool,
  until,
  type Visitor,
} from "./site.js";

const site = serve(`agents.lead = { model = "local/scripted", subagents = ["middle"] }
  agents.middle = { model = "local/scripted", subagents = ["default"] }
  agents.hardy = { model = "local/scripted", fallback_models = ["local/spare"] }
  agents.guided = { model = "local/scripted", system = "Be <brief>." }
  providers.local.models.spare.price = { input = 30.0, output = 150.0 }`);
const { model } = site;
model.reportsUsage = true;

const REFUND = { call: "refund", with: { order: 7 } };
const PIXEL = Buffer.from(
  "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg==",
  "base64",
);

const listed = (visitor: Visitor) =>
  visitor.page.locator("tbody tr").evaluateAll((rows) => rows.map((row) => row.dataset.key));
const said = (visitor: Visitor) => visitor.page.locator("#transcript :is(.said, .prose)").allInnerTexts();
const answers = (visitor: Visitor, text: string) =>
  visitor.page.locator(".assistant .prose", { hasText: text }).first().waitFor();
const stands = (visitor: Visitor, text: string) =>
  visitor.page.locator("#standing", { hasText: text }).waitFor();

async function send(visitor: Visitor, text: string, button = "Send"): Promise<void> {
  await visitor.field("Message").fill(text);
  await visitor.button(button).click();
  await until(async () => (await visitor.field("Message").inputValue()) === "");
}

/** A session, and someone who is watching it. */
async function watch(tenant: Tenant, options: Parameters<Tenant["api"]["session"]>[0] = {}) {
  const session = await tenant.api.session(options);
  return { session, visitor: await tenant.visit(`/sessions/${encodeURIComponent(session.id)}`) };
}

void describe("finding", () => {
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
    await visitor.link("Search further back").click();
    await visitor.link("Ancient").waitFor();
    await visitor.page.goto("/sessions?q=../old+one");
    await visitor.link("Ancient").click();
    await visitor.sees("Nothing has been said yet");
  });
});

void describe("reading", () => {
  test("Markdown is rendered, and nothing in it runs, loads or nests without end", LIMIT, async (t) => {
    const tenant = await site.tenant(t);
    const html = '<img src="/x" onerror="document.title = 1"><script>document.title = 2</script>';
    const markdown = [
      "# Plan\n**bold** `code`\n\n3. three\n\n| | a | b |\n|-|-|-:|\n| 0 | 1 | 2 |",
      `${html}\n\nInline <b>tag</b>\n\n\`\`\`\n</code></pre><i>\n\`\`\``,
      "[good](https://shop.test/a) <ada@shop.test> ![chart](https://shop.test/c.png)",
      "[bad](javascript:alert(1)) [data](data:text/html,x) [own](/sessions) [bare](//shop.test)",
    ];
    const deep = `${">".repeat(5000)} deep`;
    const wide = `${"|a".repeat(500)}|\n${"|-".repeat(500)}|\n${"x\n".repeat(500)}`;
    model.script([markdown.join("\n\n")], [deep], [wide]);
    const { session, visitor } = await watch(tenant, { title: html });
    for (const prompt of [html, "deep", "wide"]) await session.ask(prompt);
    await visitor.page.locator(".assistant .verbatim", { hasText: "|a|a" }).waitFor();

    const prose = visitor.page.locator(".prose");
    const texts = (selector: string) => prose.locator(selector).allInnerTexts();
    assert.deepEqual(
      await texts("h3, strong, ol[start='3'], th, td.number"),
      "Plan bold three a b 2".split(" "),
    );
    assert.deepEqual(
      await prose.locator("a").evaluateAll((all) => all.map((it) => it.getAttribute("href"))),
      ["https://shop.test/a", "mailto:ada@shop.test", "https://shop.test/c.png"],
    );
    for (const text of [html, "Inline <b>tag</b>", "</code></pre><i>", "bad (javascript:alert(1))"]) {
      assert.ok((await prose.innerText()).includes(text), text);
    }
    assert.equal(await visitor.page.locator("main :is(img, script, b, i, blockquote)").count(), 0);
    assert.equal(await visitor.page.title(), `${html} · Rewake`);
    await visitor.sees(deep);
  });

  test("a turn streams, asks for approval, and shows its call and its cost", LIMIT, async (t) => {
    const tenant = await site.tenant(t);
    const { session, visitor } = await watch(tenant, { subject: "ada", labels: { plan: "gold" } });
    const seen = gate();
    model.script(["Let me ", seen.opened, "see.", REFUND], [{ breaks: true }], ["It is ", never]);
    await send(visitor, "Refund order 7");
    await visitor.page.locator(".draft", { hasText: "Let me" }).waitFor();
    await visitor.page.reload();
    await visitor.page.locator(".draft", { hasText: "Let me" }).waitFor();
    seen.open();
    await stands(visitor, "Waiting for a reply");
    assert.deepEqual(await visitor.flaws(), []);
    await visitor.picture("approval", false);
    await visitor.button("Approve").click();
    await visitor.page.locator(".draft", { hasText: "It is" }).waitFor();
    await visitor.button("Stop").click();
    await stands(visitor, "The turn was stopped");
    assert.deepEqual(await said(visitor), ["Refund order 7", "Let me see.", "It is"]);
    assert.equal(await visitor.page.locator(".draft, .request").count(), 0);

    await visitor.page.locator(".call summary").click();
    assert.match(await visitor.page.locator(".call").innerText(), /refund.*\d m?s.*order\s+7.*refund 1/s);
    const facts = await visitor.page.getByRole("complementary").innerText();
    for (const fact of [session.id, "ada", "plan=gold", "local/scripted", "0.000"]) {
      assert.ok(facts.includes(fact), fact);
    }
  });

  test("what is huge is cut short, with a link to all of it", LIMIT, async (t) => {
    const tenant = await site.tenant(t);
    const huge = `${"é".repeat(100_001)}THE END`;
    const dump = tool("Dumps.", { type: "object" }, () => huge);
    model.script([{ call: "dump", with: {} }], ["Done."]);
    const session = await tenant.api.session({ tools: { dump } });
    await session.ask("Dump it");
    await session.prompt(`x${huge}`, { resume: false });
    const visitor = await tenant.visit(`/sessions/${session.id}`);
    assert.ok((await visitor.page.content()).length < 30_000);
    for (const place of [".call", "#pending"]) {
      await visitor.page.goto(`/sessions/${session.id}`);
      await visitor.page.locator(".call summary").click();
      await visitor.page.locator(place).getByRole("link", { name: "Show all 200.0 kB" }).click();
      await visitor.sees("The whole message");
      assert.ok((await visitor.page.locator(".message").innerText()).includes(huge));
    }
  });

  test("a long conversation opens at its end, pages back, and keeps what is being read", LIMIT, async (t) => {
    const tenant = await site.tenant(t);
    const session = await tenant.api.session();
    for (let turn = 1; turn <= 55; turn++) await session.ask(`Turn ${turn}`);
    const visitor = await tenant.visit(`/sessions/${session.id}`);
    const top = async (text: string) =>
      (await visitor.page.locator(".said").getByText(text, { exact: true }).boundingBox())?.y ?? NaN;
    assert.equal((await said(visitor))[0], "Turn 36");
    assert.ok((await top("Turn 55")) < 800);

    await visitor.page.evaluate(() => scrollTo(0, 0));
    const before = await top("Turn 36");
    await session.ask("Turn 56");
    await answers(visitor, "Turn 56");
    assert.equal(await top("Turn 36"), before);

    await visitor.page.reload();
    await visitor.link("Earlier messages").click();
    await visitor.link("Latest messages").waitFor();
    assert.equal((await said(visitor)).at(-1), "Turn 36");

    await visitor.link("Timeline").click();
    const turns = async () => {
      await visitor.page.waitForLoadState();
      return visitor.page.locator("#timeline li", { hasText: /Prompt Turn/ }).count();
    };
    await visitor.link("First").click();
    await visitor.sees("Events 1 to 500");
    const onFirstPage = await turns();
    await visitor.link("Later").click();
    await visitor.sees("Events 501 to");
    assert.equal(onFirstPage + (await turns()), 56);
    assert.equal((await visitor.page.request.get(`/sessions/${session.id}/timeline?after=-1`)).status(), 400);
  });

  test("subagents form a tree, and their questions are answered from its root", LIMIT, async (t) => {
    const tenant = await site.tenant(t);
    model.otherwise = obey;
    const { session, visitor } = await watch(tenant, { agent: "lead", title: "Root" });
    const question = { call: "question", with: { question: "Which colour?", choices: ["Red", "Blue"] } };
    await session.prompt(JSON.stringify([task("middle", [task("default", [question])])]));
    await visitor.page.locator(".tree .tree", { hasText: "Needs a reply" }).waitFor();
    assert.deepEqual(await visitor.flaws(), []);
    await visitor.picture("tree", false);
    await visitor.button("Blue").click();
    await answers(visitor, "Blue");
    await visitor.link("Open the conversation of middle").click();
    await visitor.page.getByRole("complementary").getByRole("link", { name: session.id }).waitFor();
    for (const [query, count] of Object.entries({ "": 1, "children=1": 3, [`caller=${session.id}`]: 1 })) {
      await visitor.page.goto(`/sessions?${query}`);
      assert.equal((await listed(visitor)).length, count, query);
    }
  });

  test("a step shows what the model was given, before and after a summary", LIMIT, async (t) => {
    const tenant = await site.tenant(t);
    const { session, visitor } = await watch(tenant, { agent: "guided" });
    model.script(["One."], ["Two."], ["They **counted**."], ["Three."]);
    await session.ask("First");
    await session.ask("Second");
    await tenant.api.call((stub) => stub.compact({ sessionId: session.id }));
    await visitor.page.getByText("Summary of the earlier messages").click();
    await visitor.sees("They counted.");
    await session.ask("Third");
    await answers(visitor, "Three.");
    const given = async (step: number) => {
      await visitor.link("Context").nth(step).click();
      await visitor.sees("Be <brief>.");
      await visitor.sees("The definitions of its tools, which it was given too, are not shown.");
      const texts = await visitor.page.locator("#given :is(.said, .prose)").allTextContents();
      await visitor.page.goBack();
      return texts;
    };
    assert.deepEqual(await given(1), ["First", "One.", "Second"]);
    const later = await given(2);
    assert.deepEqual([later[0], later.at(-1), later.includes("First")], ["They counted.", "Third", false]);
    await visitor.link("Timeline").click();
    await visitor.sees("Had local/scripted summarise the earlier messages");
  });

  test("the timeline tells of a retry, a fallback, an outage, a crash and a takeover", LIMIT, async (t) => {
    const tenant = await site.tenant(t);
    const session = await tenant.api.session({ agent: "hardy" });
    const visitor = await tenant.visit(`/sessions/${session.id}/timeline`);
    model.script(["Half", never], [{ breaks: true }], ["Whole."], "overloaded", "overloaded", ["Back."]);
    const turn = await session.prompt("Survive");
    await visitor.sees("ongoing");
    await until(() => model.requests === 1);
    await site.kill("runner");
    await site.launch("runner");
    await turn.result();
    await session.prompt("Wait");
    await visitor.sees("Waited out an outage of local/");
    await visitor.link("Messages").click();
    await stands(visitor, "The provider is down");
    await visitor.picture("outage", false);
    await visitor.button("Try now").click();
    await answers(visitor, "Back.");

    await visitor.link("Timeline").click();
    await visitor.sees("Retries, outages and budgets");
    await visitor.picture("timeline");
    const story = ["Survive", "runner crashed", "Recovery picked", "took over", "Retried, as attempt 2"];
    story.push("100 in, 10 out", "0\\.000[45]", "Answered", "Fell back to local/spare", "outage", "Answered");
    assert.match(await visitor.page.locator("#timeline").innerText(), new RegExp(story.join(".*"), "s"));
    assert.match(await visitor.page.locator("#money").innerText(), /local\/scripted.*0\.0009/);
    assert.deepEqual(await visitor.flaws(), []);
  });
});

void describe("acting", () => {
  test("a new chat takes files, which are served so that they cannot run", LIMIT, async (t) => {
    const tenant = await site.tenant(t);
    const visitor = await tenant.visit("/new?agent=guided", { allow: [/status of 400/] });
    const script = Buffer.from("<svg xmlns='http://www.w3.org/2000/svg'><script>alert(1)</script></svg>");
    const large = Buffer.from(Array.from({ length: 300_000 }, (_, line) => line).join("\n"));
    const attach = (files: Record<string, Buffer>) =>
      visitor
        .field("Attach files")
        .setInputFiles(Object.entries(files).map(([name, buffer]) => ({ name, buffer, mimeType: "" })));
    await visitor.button("Send").click();
    await visitor.sees("Write a message, or attach a file.");
    await visitor.field("Message").fill("Look\nat these");
    await attach({ "none.txt": Buffer.alloc(0) });
    await visitor.button("Send").click();
    await visitor.sees('The file "none.txt" is empty.');
    model.script(["Seen."]);
    await attach({ "dot.png": PIXEL, "a.svg": script, "b.html": script, "..\u202Egnp; x.txt": large });
    await visitor.field("Message").press("Enter");
    await answers(visitor, "Seen.");
    const sessions = await collect(tenant.api.sessions());
    assert.deepEqual(
      sessions.map(({ agent, title }) => [agent, title]),
      [["guided", "Look at these"]],
    );

    const image = visitor.page.locator(".files img");
    await until(() => image.evaluate((it: HTMLImageElement) => it.naturalWidth === 1));
    await visitor.picture("files", false);
    const served = [];
    for (const link of await visitor.page.locator("a.file").all()) {
      const address = (await link.getAttribute("href")) ?? "";
      const headers = (await visitor.page.request.get(address.replace(/\w+$/, "png"))).headers();
      assert.match(headers["content-security-policy"] ?? "", /^sandbox; default-src 'none'/);
      assert.equal(headers["x-content-type-options"], "nosniff");
      served.push(`${headers["content-type"]} ${headers["content-disposition"]?.split(";")[0]}`);
    }
    assert.deepEqual(served, [
      "image/png inline",
      ...Array<string>(3).fill("application/octet-stream attachment"),
    ]);
    const downloading = visitor.page.waitForEvent("download");
    await visitor.page.locator("a.file").last().click();
    const download = await downloading;
    assert.equal(download.suggestedFilename(), "_gnp__x.txt");
    assert.ok(readFileSync(await download.path()).equals(large));
  });

  test("a new chat that is refused leaves no session behind", LIMIT, async (t) => {
    const tenant = await site.tenant(t);
    await tenant.api.setBudget({ scope: BudgetScope.SUBJECT, id: "ada", tokens: 0n });
    const visitor = await tenant.visit("/new", { allow: [/status of 402/] });
    await visitor.field("Subject (optional)").fill("ada");
    await visitor.field("Message").fill("Hello");
    await visitor.field("Message").press("Enter");
    assert.match(await visitor.page.getByRole("alert").innerText(), /budget/);
    assert.deepEqual(await collect(tenant.api.sessions()), []);
  });

  test("the scripts are asked for all at once, and Enter sends as soon as one can type", LIMIT, async (t) => {
    const visitor = await (await site.tenant(t)).visit("/sessions");
    const asked = new Set<string>();
    await visitor.page.route("**/assets/*.js", async (route) => {
      asked.add(route.request().url());
      await until(() => asked.size === 6);
      await route.fallback();
    });
    await visitor.page.goto("/new", { waitUntil: "commit" });
    await visitor.page.locator("textarea:focus").waitFor();
    await visitor.page.keyboard.type("At once\n");
    await answers(visitor, "At once");
  });

  test("a turn is steered, queued behind, stopped and resumed", LIMIT, async (t) => {
    const { session, visitor } = await watch(await site.tenant(t));
    model.script(["Slowly", never]);
    await send(visitor, "Begin");
    await visitor.sees("Slowly");
    await send(visitor, "Left", "Steer");
    await send(visitor, "Never mind", "Queue");
    await send(visitor, "Later", "Queue");
    await visitor.page.locator(".pending", { hasText: "Later" }).waitFor();
    await visitor.picture("pending", false);
    const deliveries = (await collect(session.inputs({ pendingOnly: true }))).map((it) => it.delivery);
    assert.deepEqual(deliveries, [Delivery.STEER, Delivery.QUEUE, Delivery.QUEUE]);
    const withdrawn = visitor.page.locator(".pending", { hasText: "Never mind" });
    await withdrawn.getByRole("button", { name: "Withdraw" }).click();
    await withdrawn.waitFor({ state: "detached" });
    await visitor.button("Stop").click();
    await visitor.sees("Stopped before it ran");
    await visitor.button("Resume").click();
    await answers(visitor, "Later");
    assert.deepEqual(await said(visitor), ["Begin", "Slowly", "Left", "Left", "Later", "Later"]);
  });

  test("a failure says why and is retried, and a refused prompt keeps its text", LIMIT, async (t) => {
    const tenant = await site.tenant(t);
    const { session, visitor } = await watch(tenant);
    model.otherwise = undefined;
    await send(visitor, "Try");
    await stands(visitor, "the script is over");
    await visitor.picture("failed", false);
    model.script(["Mended."], [REFUND]);
    await visitor.button("Retry").click();
    await answers(visitor, "Mended.");

    await send(visitor, "Refund");
    await visitor.button("Approve").waitFor();
    await tenant.api.setBudget({ scope: BudgetScope.SESSION, id: session.id, tokens: 1n });
    await visitor.button("Approve").click();
    await stands(visitor, "A budget is spent");
    visitor.allow(/status of 402/);
    await visitor.field("Message").fill("More");
    await visitor.field("Message").press("Enter");
    assert.match(await visitor.page.getByRole("alert").innerText(), /budget/);
    assert.equal(await visitor.field("Message").inputValue(), "More");
  });

  test("a conversation is forked, renamed, switched and, once confirmed, deleted", LIMIT, async (t) => {
    const tenant = await site.tenant(t);
    const { session, visitor } = await watch(tenant, { id: "a/b?c#d" });
    for (const prompt of ["One", "Two"]) await session.ask(prompt);
    await answers(visitor, "Two");
    await visitor.button("Fork").nth(1).click();
    await visitor.sees("Forked from");
    assert.deepEqual(await said(visitor), ["One", "One"]);
    const fork = tenant.api.attach(visitor.address.split("/")[2] ?? "");

    await visitor.field("Title").fill("The fork");
    await visitor.button("Rename").click();
    await visitor.page.getByRole("heading", { name: "The fork" }).waitFor();
    await visitor.page.getByRole("combobox", { name: "Agent" }).selectOption("guided");
    await visitor.button("Switch agent").click();
    await visitor.link("guided").waitFor();
    visitor.allow(/status of 40[04]/);
    for (const [name, outcome] of [
      ["spare", "Give the model as provider/model."],
      ["local/spare", "The next step uses this model."],
    ] as const) {
      await visitor.field("Model").fill(name);
      await visitor.button("Switch model").click();
      await visitor.sees(outcome);
    }
    await send(visitor, "Three");
    await visitor.sees("guided · local/spare");
    await visitor.field("Model").fill("");
    await visitor.button("Switch model").click();
    await until(async () => !(await fork.get()).model);

    await visitor.button("Delete").click();
    await visitor.sees("Delete “The fork”?");
    await visitor.button("Cancel").click();
    assert.equal((await fork.get()).title, "The fork");
    await visitor.button("Delete").click();
    await visitor.confirm();
    await visitor.sees("The conversation was deleted.");
    assert.deepEqual(await listed(visitor), [session.id]);
  });

  test("a key that may only read is offered nothing, and is refused if it tries", LIMIT, async (t) => {
    const tenant = await site.tenant(t);
    model.script(echo, [REFUND]);
    const session = await tenant.api.session();
    await session.ask("Hello");
    await session.prompt("Refund");
    const visitor = await tenant.visit(`/sessions/${session.id}`, { scopes: ["read"], ...PHONE });
    await stands(visitor, "Waiting for a reply");
    for (const tab of ["Messages", "Timeline", "Details"]) {
      await visitor.link(tab).click();
      await visitor.page.locator(".tabs [aria-current]", { hasText: tab }).waitFor();
      assert.equal(await visitor.page.locator("main form").count(), 0);
      assert.deepEqual(await visitor.flaws(), []);
    }
    const { request } = visitor.page;
    assert.equal((await request.get("/new")).status(), 403);
    const headers = { origin: site.origin };
    assert.equal((await request.post(`/sessions/${session.id}/delete`, { headers })).status(), 403);
  });
});
