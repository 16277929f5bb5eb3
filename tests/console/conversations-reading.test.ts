// Reading a conversation: its transcript, its subagents, its context and its timeline.
import assert from "node:assert/strict";
import { test } from "node:test";
import { answers, listed, REFUND, said, send, serveConversations, stands, watch } from "./conversations.js";
import { gate, LIMIT, never, obey, SessionStatus, task, tool, until } from "./site.js";

const site = serveConversations();
const { model } = site;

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
  assert.deepEqual(await prose.locator("a").evaluateAll((all) => all.map((it) => it.getAttribute("href"))), [
    "https://shop.test/a",
    "mailto:ada@shop.test",
    "https://shop.test/c.png",
  ]);
  for (const text of [html, "Inline <b>tag</b>", "</code></pre><i>", "bad (javascript:alert(1))"]) {
    assert.ok((await prose.innerText()).includes(text), text);
  }
  assert.equal(await visitor.page.locator("main :is(img, script, b, i, blockquote)").count(), 0);
  assert.equal(await visitor.page.title(), `${html} · Rewake`);
  await visitor.sees(deep);
});

test("reasoning streams apart from the answer, and is folded away afterwards", LIMIT, async (t) => {
  const { visitor } = await watch(await site.tenant(t));
  const rest = gate();
  model.script(["<think>Let me count. ", rest.opened, "</think>Three."]);
  await send(visitor, "How many?");
  await visitor.page.locator(".draft.reasoning", { hasText: "Let me" }).waitFor();
  rest.open();
  await answers(visitor, "Three.");

  const folded = visitor.page.locator(".assistant details", { hasText: "Reasoning" });
  assert.equal(await folded.innerText(), "Reasoning");
  await folded.locator("summary").click();
  assert.match(await folded.innerText(), /Let me count\./);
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
  // The summary was no part of the turn after it.
  assert.match(await visitor.page.locator("#timeline").innerText(), /summarise.*\bTurn\b.*Third/s);
});

test("a wait counts while it lasts, and a call that was declined took no time", LIMIT, async (t) => {
  const tenant = await site.tenant(t);
  const { session, visitor } = await watch(tenant);
  model.script([{ call: "refund", with: { note: "x".repeat(5000) } }]);
  await session.prompt("Refund");
  await visitor.button("Decline").waitFor();
  const timeline = await tenant.visit(`/sessions/${session.id}/timeline`);
  await timeline.page.locator("#time", { hasText: "Waiting for replies" }).waitFor();

  await visitor.button("Decline").click();
  const call = visitor.page.locator(".call", { hasText: "Declined" });
  await call.locator("summary").click();
  assert.equal(await call.locator(".duration").count(), 0);
  assert.match(await call.locator(".alert").innerText(), /only the start/);
  // Or its next step could take a reply that is scripted for the next test.
  await until(async () => (await session.get()).status === SessionStatus.IDLE);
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
  await visitor.sees("Retries, outages and other setbacks");
  await visitor.picture("timeline");
  const story = ["Survive", "runner crashed", "Recovery picked", "took over", "Retried, as attempt 2"];
  story.push("100 in, 10 out", "0\\.000[45]", "Answered", "Fell back to local/spare", "outage", "Answered");
  assert.match(await visitor.page.locator("#timeline").innerText(), new RegExp(story.join(".*"), "s"));
  assert.match(await visitor.page.locator("#money").innerText(), /local\/scripted.*0\.0009/);
  assert.deepEqual(await visitor.flaws(), []);
});
