// Approvals and questions are read and answered in the inbox.
import assert from "node:assert/strict";
import { test } from "node:test";
import { REFUSALS, serveOperations } from "./operations.js";
import { collect, LIMIT, obey, RequestState, SessionStatus, type Tenant, until } from "./site.js";

const site = serveOperations();

/** Has the model make one call, and waits for its request. */
async function ask(tenant: Tenant, id: string, call: string, args: object | string, agent = "default") {
  site.model.otherwise = obey;
  const session = await tenant.api.session({ id, agent, title: `About ${id}`, subject: "ada" });
  const turn = await session.prompt(JSON.stringify([{ call, with: args }]));
  // In any state, since one that times out may never be seen open.
  const requests = () => collect(tenant.api.requests({ sessionId: id, state: RequestState.UNSPECIFIED }));
  await until(async () => (await requests()).length > 0);
  const request = (await requests())[0] ?? assert.fail();
  const answer = async () => {
    await until(async () => (await session.get()).status === SessionStatus.IDLE);
    return (await turn.result()).text;
  };
  return { session, request, answer, card: `[data-key="${request.id}"]` };
}

test("shows arguments whole, and an approval runs the call", LIMIT, async (t) => {
  const tenant = await site.tenant(t);
  const visitor = await tenant.visit("/inbox");
  await visitor.sees("Nothing waits for you");
  const note = `<b>${"long ".repeat(400)}</b>the end`;
  const { answer, card } = await ask(tenant, "a/b", "refund", { to: "ada\u202emoc", note, amount: 12 });
  await visitor.sees("About a/b");
  const values = visitor.page.locator(`${card} dd`);
  assert.deepEqual(await values.allTextContents(), ["adaU+202Emoc", note, "12"]);
  assert.ok(await values.evaluateAll((all) => all.every((it) => it.scrollHeight <= it.clientHeight)));
  assert.deepEqual(await visitor.flaws(), []);

  await visitor.field("Reason to decline").press("Enter");
  await visitor.button("Approve").click();
  assert.equal(await answer(), "refund 1");
  await visitor.page.locator(card).getByText("You approved.").waitFor();
  await visitor.link("Run refund").click();
  await visitor.sees("refund 1");
  assert.match(await visitor.page.locator("#closing").innerText(), /Approved\s+By\s+console/);
  assert.deepEqual(await visitor.flaws(), []);
  await visitor.picture("request-closed");
});

test("names odd spaces, and draws right-to-left words readably and in their places", LIMIT, async (t) => {
  const tenant = await site.tenant(t);
  const command = "rm\u00a0a\u3000b\nmv \u05d0\u05d1 \u05d2\u05d3\n\u05d4 \u05d5\n\u05d6; mv \u05d7";
  const rows = await ask(tenant, "rows", "refund", { command });
  const raw = await ask(tenant, "raw", "refund", `{"command": ${JSON.stringify(command)}, "n": 1e3}`);
  const visitor = await tenant.visit("/inbox");
  for (const place of [`${rows.card} dd`, `${raw.card} pre`]) {
    const shown = visitor.page.locator(`${place} bdi`);
    assert.match(await shown.innerText(), /rmU\+00A0aU\+3000b/);
    const leftToRight = await shown.evaluate((element) => {
      const places: [number, number, string][] = [];
      const texts = document.createTreeWalker(element, NodeFilter.SHOW_TEXT);
      for (let text = texts.nextNode(); text; text = texts.nextNode()) {
        for (const { 0: letter, index } of (text as Text).data.matchAll(/[v\u05d0-\u05ea]/g)) {
          const range = new Range();
          range.setStart(text, index);
          range.setEnd(text, index + 1);
          const { left, top } = range.getBoundingClientRect();
          places.push([top, left, letter]);
        }
      }
      places.sort(([top, left], [otherTop, otherLeft]) =>
        Math.abs(top - otherTop) > 8 ? top - otherTop : left - otherLeft,
      );
      return places.map(([, , letter]) => letter).join("");
    });
    // As written, the command is one line, and so no part of it is a sentence of its own.
    const sentence = place.endsWith("dd") ? "\u05d5\u05d4" : "\u05d4\u05d5";
    assert.equal(leftToRight, `v\u05d1\u05d0\u05d3\u05d2${sentence}\u05d6v\u05d7`, place);
  }
  await visitor.picture("inbox-exact");
});

test("leaves the emoji and spaces of a question as they are", LIMIT, async (t) => {
  const tenant = await site.tenant(t);
  const [question, yes] = ["\u26a0\ufe0f Continuer\u00a0?", "\u2714\ufe0f Oui"];
  const { card } = await ask(tenant, "q", "question", { question, choices: [yes, "\u202eNon"] });
  const visitor = await tenant.visit("/inbox");
  const shown = await visitor.page.locator(`${card} :is(.asked, .options button)`).allTextContents();
  assert.deepEqual(shown, [question, yes, "U+202ENon"]);
});

test("decodes arguments, and says so where it cannot", LIMIT, async (t) => {
  const tenant = await site.tenant(t);
  const deep = `${"[".repeat(60)}1${"]".repeat(60)}`;
  const escaped = String.raw`{ "\u0063md": "\u0072m caf\u00e9 \/ \"", "sum": 19.90, "all": ["\u0061"], "deep": ${deep} }`;
  const { card } = await ask(tenant, "escaped", "refund", escaped);
  const visitor = await tenant.visit("/inbox");
  const rows = await visitor.page.locator(`${card} :is(dt, dd, .alert)`).allTextContents();
  assert.deepEqual(rows, ["cmd", 'rm café / "', "sum", "19.9", "all", '[\n  "a"\n]', "deep", deep]);

  // A call with a repeated key is refused before anyone is asked, so only a transcript has one.
  const odd = [
    String.raw`{"to": "ada", "\u0074o": "bob"}`,
    '{"all": [{"to": 1, "to": 1}]}',
    '{"sum": 123456789012345678901234567890}',
  ];
  site.model.script(odd.map((json) => ({ call: "refund", with: json })));
  await (await tenant.api.session({ id: "odd" })).prompt("Refund");
  await visitor.page.goto("/sessions/odd");
  await visitor.page.locator(".request .alert", { hasText: "shown as written" }).waitFor();
  // A rendering reads requests and messages apart, so the card can come before the calls.
  const written = visitor.page.locator(".call .alert + pre");
  await written.nth(odd.length - 1).waitFor({ state: "attached" });
  assert.deepEqual(await written.allTextContents(), odd);
});

test("takes a reason to decline, a choice and a written answer", LIMIT, async (t) => {
  const tenant = await site.tenant(t);
  const declined = await ask(tenant, "declined", "refund", {});
  const chosen = await ask(tenant, "chosen", "question", { question: "Which?", choices: ["A", "B\r\nC"] });
  const written = await ask(tenant, "written", "question", { question: "Why?" });
  const always = await ask(tenant, "always", "refund", {});
  const visitor = await tenant.visit("/inbox");
  const within = ({ card }: { card: string }) => visitor.page.locator(card);
  await visitor.picture("inbox-four");
  await within(written).getByLabel("Your answer").fill("Because");
  await within(declined).getByLabel("Reason to decline").fill("Too much");
  await within(declined).getByRole("button", { name: "Decline" }).click();
  await within(chosen).getByRole("button", { name: /^B/ }).click();
  await within(always).getByRole("button", { name: "Always approve" }).click();
  await visitor.confirm();
  await within(always).getByText("for the rest of the session").waitFor();
  await within(written).getByLabel("Your answer").press("Enter");
  assert.match(await declined.answer(), /Too much/);
  assert.equal(await chosen.answer(), "B\r\nC");
  assert.equal(await written.answer(), "Because");
  await always.answer();
  assert.equal(await always.session.ask('[{"call": "refund", "with": {}}]'), "refund 2");
  await within(declined).getByRole("link", { name: "Run refund" }).click();
  await visitor.page.locator("#closing").getByText("Too much").waitFor();
});

test("says that someone else has answered, and moves nothing", LIMIT, async (t) => {
  const tenant = await site.tenant(t);
  const [first, second] = [await ask(tenant, "one", "refund", {}), await ask(tenant, "two", "refund", {})];
  const visitor = await tenant.visit("/inbox");
  const place = await visitor.page.locator(second.card).boundingBox();
  await tenant.api.reply(first.request, { decline: "No" });
  await visitor.page.locator(first.card).getByText("Someone else has answered").waitFor();
  assert.ok(await visitor.page.locator(`${first.card} [value=approve]`).isDisabled());
  assert.deepEqual(await visitor.page.locator(second.card).boundingBox(), place);
  await visitor.picture("inbox-gone");
});

test("tells whoever replies too late, even with the same reply", LIMIT, async (t) => {
  const tenant = await site.tenant(t);
  const { request, answer } = await ask(tenant, "late", "refund", {});
  const visitor = await tenant.visit("/agents", REFUSALS);
  // With no updates, the page cannot know.
  await visitor.page.route("**/inbox", (route) =>
    route.request().isNavigationRequest() ? route.continue() : undefined,
  );
  await visitor.page.goto("/inbox");
  await tenant.api.reply(request, { approve: true });
  await visitor.button("Approve").click();
  await visitor.sees("This is already approved, so your reply changed nothing.");
  assert.equal(await answer(), "refund 1");
});

test("shows a request that timed out, and offers only what the key may do", LIMIT, async (t) => {
  const tenant = await site.tenant(t);
  const { request, answer } = await ask(tenant, "slow", "refund", {}, "hasty");
  await answer();
  await ask(tenant, "approval", "refund", {});
  await ask(tenant, "question", "question", { question: "Why?" });
  const visitor = await tenant.visit(`/inbox/slow/${request.id}`, { scopes: ["read", "prompt"] });
  await visitor.sees("Nobody replied in time");
  await visitor.page.goto("/inbox");
  assert.deepEqual(await visitor.page.locator("main button").allTextContents(), ["Answer"]);
});

test("leads on to more requests than a page has", LIMIT, async (t) => {
  const tenant = await site.tenant(t);
  site.model.script(Array.from({ length: 27 }, (_, number) => ({ call: "refund", with: { number } })));
  await (await tenant.api.session()).prompt("Refund them all");
  await until(async () => (await collect(tenant.api.requests())).length === 27);
  const visitor = await tenant.visit("/inbox");
  assert.equal(await visitor.button("Approve").count(), 25);
  await visitor.link("More approvals").click();
  await visitor.link("First page").waitFor();
  assert.equal(await visitor.button("Approve").count(), 2);
});

test("the list of tenants leads into each, for a key that may name any", LIMIT, async (t) => {
  const [home, other] = [await site.tenant(t), await site.tenant(t, "a & b")];
  const { answer } = await ask(other, "theirs", "refund", {});
  const visitor = await home.visit("/tenants", { scopes: ["read", "approve", "any-tenant"] });
  await visitor.link("a & b").click();
  await visitor.link("Needs a reply 1").waitFor();
  await visitor.link("Inbox").click();
  await visitor.button("Approve").click();
  assert.equal(await answer(), "refund 1");
  const confined = await home.visit("/tenants", REFUSALS);
  await confined.sees("any-tenant");
  assert.equal(await confined.link("a & b").count(), 0);
});
