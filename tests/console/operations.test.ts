// What people do within one tenant: the inbox, agents, spending and schedules.
import assert from "node:assert/strict";
import { describe, test } from "node:test";
import {
  BudgetPeriod,
  BudgetScope,
  collect,
  LIMIT,
  obey,
  RequestState,
  serve,
  SessionStatus,
  type Tenant,
  until,
} from "./site.js";

const site = serve(`providers.local.models.free = {}
  agents.hasty = { model = "local/scripted", tools = ["refund"], request_timeout = "200ms" }
  agents.free = { model = "local/free", description = "Has no price" }`);
const REFUSALS = { allow: [/status of 40[0349]/] };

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

void describe("the inbox", () => {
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
});

void describe("agents", () => {
  const saying = (system: string) =>
    `\n# A remark\nmodel = "local/scripted"\nmax_steps = 7\nsystem = "${system}"\n`;

  test("one is made, refused with the cause, and tried in a chat", LIMIT, async (t) => {
    const tenant = await site.tenant(t);
    await tenant.api.putAgent("taken", saying("Hush."));
    const visitor = await tenant.visit("/agents", REFUSALS);
    await visitor.link("New agent").click();
    const definition = visitor.page.locator("[name=definition]");
    await visitor.field("Name").fill("taken");
    await visitor.button("Create the agent").click();
    await visitor.sees("There is already an agent named taken");
    await visitor.field("Name").fill("new");
    await definition.fill(`${saying("Rhyme.")}colour = 1`);
    await visitor.button("Create the agent").click();
    await visitor.page.getByRole("alert").getByText("colour").waitFor();
    await definition.fill(saying("Rhyme."));
    await visitor.button("Create the agent").click();
    await visitor.link("Try in a new chat").click();
    await visitor.page.locator("textarea[data-send]").fill("Hello");
    await visitor.button("Send").click();
    await until(async () => (await collect(tenant.api.sessions()))[0]?.agent === "new");
  });

  test("a save keeps every key, remark and skill", LIMIT, async (t) => {
    const tenant = await site.tenant(t);
    const data = Buffer.from("---\nname: haiku\ndescription: Counts syllables\n---\nFive, seven, five.");
    await tenant.api.putAgent("poet", saying("Rhyme."), { skillFiles: [{ path: "haiku/SKILL.md", data }] });
    const visitor = await tenant.visit("/agents/poet");
    await visitor.link("Edit").click();
    const definition = visitor.page.locator("[name=definition]");
    await definition.fill((await definition.inputValue()).replace("Rhyme", "Ramble"));
    await visitor.button("Save").click();
    await visitor.sees("Saved as revision 2.");
    await visitor.sees("Counts syllables");
    const saved = await tenant.api.getAgent("poet");
    assert.deepEqual([saved.definition, saved.skillPaths], [saying("Ramble."), ["haiku/SKILL.md"]]);
  });

  test("a save is refused if someone else came first, until one saves over theirs", LIMIT, async (t) => {
    const tenant = await site.tenant(t);
    await tenant.api.putAgent("poet", saying("Rhyme."));
    const visitor = await tenant.visit("/agents/poet", REFUSALS);
    await visitor.link("Edit").click();
    const definition = visitor.page.locator("[name=definition]");
    await definition.fill(saying("Mine."));
    await tenant.api.putAgent("poet", saying("Theirs."));
    await visitor.page.locator(".added").getByText("Theirs.").waitFor();
    await visitor.button("Save").click();
    await visitor.sees("Someone else has changed poet since revision 1");
    assert.equal(await definition.inputValue(), saying("Mine."));
    assert.equal((await tenant.api.getAgent("poet")).definition, saying("Theirs."));
    assert.deepEqual(await visitor.flaws(), []);
    await visitor.picture("agent-conflict");
    await visitor.button("Save over revision 2").click();
    await visitor.confirm();
    await visitor.sees("Saved as revision 3.");
    assert.equal((await tenant.api.getAgent("poet")).definition, saying("Mine."));
  });

  test("any two revisions are compared, and a deleted agent goes back to one", LIMIT, async (t) => {
    const tenant = await site.tenant(t);
    for (const system of ["One.", "Two.", "<i>Three.</i>"]) await tenant.api.putAgent("poet", saying(system));
    const visitor = await tenant.visit("/agents/poet");
    await visitor.link("Changes in revision 3").click();
    await visitor.field("From").fill("1");
    await visitor.button("Compare").click();
    await visitor.sees("Revisions 1 and 3 of poet");
    const changed = await visitor.page.locator(":is(.removed, .added) > :last-child").allTextContents();
    assert.deepEqual(changed, ['system = "One."', 'system = "<i>Three.</i>"']);

    await visitor.link("poet").click();
    await visitor.button("Delete").click();
    await visitor.confirm();
    await visitor.sees("This agent is deleted.");
    await assert.rejects(tenant.api.getAgent("poet"));
    await visitor.link("Revision 2").click();
    await visitor.button("Go back to this").click();
    await visitor.confirm();
    await visitor.sees("Revision 5 has what revision 2 had.");
    assert.equal((await tenant.api.getAgent("poet")).definition, saying("Two."));
  });

  test("the configuration's are read-only, and so are all for a key that only reads", LIMIT, async (t) => {
    const tenant = await site.tenant(t);
    await tenant.api.putAgent("poet", saying("Rhyme."));
    const manager = await tenant.visit("/agents/free");
    await manager.sees("This agent is read-only");
    assert.equal(await manager.link("Edit").count(), 0);
    const reader = await tenant.visit("/agents/poet", { scopes: ["read"], ...REFUSALS });
    assert.deepEqual(await reader.page.locator("main :is(button, .button)").allTextContents(), [
      "Its conversations",
    ]);
    await reader.page.goto("/agents/poet/edit");
    await reader.sees("This needs a key with the scope manage.");
    await reader.page.goto("/agents/nobody");
    await reader.sees("There is no agent named nobody.");
  });
});

void describe("spending", () => {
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
});

void describe("schedules", () => {
  /** Months away, so that nothing fires by itself and takes a scripted reply. */
  const month = ((new Date().getUTCMonth() + 6) % 12) + 1;
  const cron = `0 0 1 ${month} *`;

  test("one is made, run, paused, resumed and deleted", LIMIT, async (t) => {
    const tenant = await site.tenant(t);
    const visitor = await tenant.visit("/schedules", REFUSALS);
    await visitor.sees("No schedules");
    await visitor.link("New schedule").click();
    await visitor.field("Name").fill("digest");
    await visitor.page.locator("[name=prompt]").fill("Sum up");
    await visitor.field("Cron expression").fill("daily");
    await visitor.button("Create the schedule").click();
    await visitor.sees("An expression has five fields");
    await visitor.field("Cron expression").fill(`30 9 1 ${month} *`);
    await visitor.field("Time zone").fill("Asia/Tokyo");
    await visitor.page.locator("[name=subject]").fill("ada ");
    await visitor.button("Create the schedule").click();
    await visitor.sees("It has not fired yet.");
    const ending = `-${String(month).padStart(2, "0")}-01T00:30:00Z`;
    assert.equal(await visitor.page.locator(`time[datetime$="${ending}"]`).count(), 5);

    await visitor.page.goto("/schedules");
    await visitor.button("Run now").click();
    await visitor.sees("Answered");
    await visitor.button("Pause").click();
    await visitor.button("Resume").waitFor();
    assert.ok((await tenant.api.getSchedule("digest")).paused);
    await visitor.button("Resume").click();
    await visitor.button("Pause").waitFor();
    await visitor.link("digest").click();
    await visitor.button("Delete").click();
    await visitor.confirm();
    await visitor.sees("No schedules");
    assert.deepEqual(
      (await collect(tenant.api.sessions())).map(({ subject }) => subject),
      ["ada"],
    );
  });

  test("an edit keeps what the form has no field for, and a name is not taken twice", LIMIT, async (t) => {
    const tenant = await site.tenant(t);
    const newSession = { labels: { team: "a" }, context: { token: "b" }, instructions: "Be brief." };
    const definition = { text: "\nOld", cron, outputSchema: { type: "object" }, newSession };
    const before = await tenant.api.putSchedule("digest", definition);
    const visitor = await tenant.visit("/schedules/digest/edit", REFUSALS);
    await visitor.field("Once").check();
    await visitor.field("Date and time").fill("2099-01-31T09:00");
    await visitor.field("Time zone").fill("Europe/Berlin");
    await visitor.button("Save").click();
    await visitor.sees("The schedule was saved.");
    const after = await tenant.api.getSchedule("digest");
    assert.deepEqual([after.prompt, after.target], [before.prompt, before.target]);
    assert.equal(Number(after.nextTimes[0]?.seconds) * 1000, Date.parse("2099-01-31T08:00Z"));

    await visitor.page.goto("/new-schedule");
    await visitor.field("Name").fill("digest");
    await visitor.page.locator("[name=prompt]").fill("Other");
    await visitor.button("Create the schedule").click();
    await visitor.sees("There is already a schedule named digest.");
  });

  test("a save is refused after someone else's edit, and not after a run or a pause", LIMIT, async (t) => {
    const tenant = await site.tenant(t);
    await tenant.api.putSchedule("digest", { text: "Old", cron });
    const visitor = await tenant.visit("/schedules/digest/edit", REFUSALS);
    await tenant.api.putSchedule("digest", { text: "Theirs", cron });
    await visitor.field("Cron expression").fill("0 0 2 2 *");
    await visitor.button("Save").click();
    await visitor.sees("Someone else has changed this schedule");
    assert.equal((await tenant.api.getSchedule("digest")).prompt?.text, "Theirs");

    await visitor.page.reload();
    await tenant.api.runSchedule("digest");
    await tenant.api.pauseSchedule("digest");
    await visitor.field("Cron expression").fill("0 0 2 2 *");
    await visitor.button("Save").click();
    await visitor.sees("The schedule was saved.");
    // Or the run could take a reply that is scripted for the next test.
    await until(async () => (await collect(tenant.api.sessions()))[0]?.status === SessionStatus.IDLE);
  });

  test("a run that is skipped says why, and can be tried again", LIMIT, async (t) => {
    const tenant = await site.tenant(t);
    site.model.script([{ call: "refund", with: {} }]);
    await tenant.api.putSchedule("digest", { text: "Go", cron });
    await tenant.api.runSchedule("digest");
    const visitor = await tenant.visit("/schedules/digest", REFUSALS);
    await visitor.button("Run now").click();
    await visitor.sees("It did not run: its last run is still going.");
    await visitor.sees("The run before was still going.");
    await visitor.picture("schedule-skipped");

    const session = tenant.api.attach((await collect(tenant.api.sessions()))[0]?.id ?? "");
    await session.interrupt();
    await until(async () => (await session.get()).status === SessionStatus.IDLE);
    await visitor.button("Run now").click();
    await visitor.sees("digest has started.");
  });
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
