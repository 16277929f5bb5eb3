// Live updates, and getting around.
import assert from "node:assert/strict";
import { test } from "node:test";
import type { Locator, Page } from "playwright-core";
import {
  calls,
  collect,
  gate,
  LIMIT,
  never,
  obey,
  serve,
  SessionStatus,
  until,
  type Visitor,
} from "./site.js";

const site = serve();
const { model } = site;
const CUT_OFF = [/net::ERR_(CONNECTION_\w+|INCOMPLETE_CHUNKED_ENCODING|EMPTY_RESPONSE)/];

const paragraphs = (name: string, count: number) =>
  Array.from({ length: count }, (_, at) => `${name} ${at}.\n\n`).join("");
const top = async (locator: Locator) => Math.round((await locator.boundingBox())?.y ?? NaN);
const answer = ({ page }: Visitor, text: string) => page.locator(".assistant").getByText(text);
const isAtEnd = (page: Page) =>
  page.evaluate(() => document.documentElement.scrollHeight - scrollY - innerHeight < 2);

test("a reply streams in at the end, and leaves alone what is being typed", LIMIT, async (t) => {
  const tenant = await site.tenant(t);
  const [more, end] = [gate(), gate()];
  model.script([paragraphs("Early", 30), more.opened, paragraphs("Late", 30), end.opened, "The end."]);
  const session = await tenant.api.session();
  const visitor = await tenant.visit(`/sessions/${session.id}`);
  const [{ page }, message] = [visitor, visitor.field("Message")];
  await session.prompt("Go");
  await visitor.sees("Early 29.");
  await message.fill("A thought");
  await message.press("Control+ArrowLeft");
  const place = await top(message);
  await message.hover();
  more.open();
  await visitor.sees("Late 29.");
  assert.ok(await isAtEnd(page));
  end.open();
  await visitor.sees("Answered");
  await page.keyboard.type("second ");
  assert.deepEqual(
    [await message.inputValue(), await top(message), await isAtEnd(page)],
    ["A second thought", place, true],
  );
});

test("what someone has scrolled up to read stays in place, selected and open", LIMIT, async (t) => {
  const tenant = await site.tenant(t);
  const session = await tenant.api.session();
  model.script([{ call: "missing", with: { order: 1042 } }], [paragraphs("Old", 40)]);
  await session.ask("First");
  const visitor = await tenant.visit(`/sessions/${session.id}`);
  const [{ page }, line] = [visitor, answer(visitor, "Old 5.")];
  assert.ok(await isAtEnd(page));
  await page.locator(".call summary").click();
  await page.evaluate(() => scrollTo(0, 200));
  await line.selectText();
  const place = await top(line);
  // So many that the first are no longer rendered.
  for (let turn = 0; turn < 21; turn++) {
    await session.ask(`Turn ${turn}.`);
    // A page keeps its earlier messages only if each rendering overlaps with what it shows.
    if (turn === 10) await answer(visitor, "Turn 10.").waitFor();
  }
  await answer(visitor, "Turn 20.").waitFor();
  assert.deepEqual(
    [
      await top(line),
      await page.evaluate(() => getSelection()?.toString()),
      await page.locator(".call [open]").count(),
    ],
    [place, "Old 5.", 1],
  );
  assert.equal(await page.locator("#transcript > article").count(), 45);
});

test("a page that follows its end waits for a pointer on a button, and then goes on", LIMIT, async (t) => {
  const tenant = await site.tenant(t);
  const [more, last] = [gate(), gate()];
  model.script(
    [paragraphs("Old", 30)],
    ["Start.", more.opened, paragraphs("New", 30), last.opened, "Last.", never],
  );
  const session = await tenant.api.session();
  await session.ask("First");
  await session.prompt("Second");
  const visitor = await tenant.visit(`/sessions/${session.id}`);
  await visitor.sees("Start.");
  const fork = visitor.button("Fork").last();
  await fork.hover();
  const place = await top(fork);
  more.open();
  await visitor.sees("New 29.");
  assert.equal(await top(fork), place);
  await visitor.page.mouse.move(5, 500);
  last.open();
  await visitor.sees("Last.");
  assert.ok(await isAtEnd(visitor.page));
});

test("a list keeps its rows where they are, until it is asked to catch up", LIMIT, async (t) => {
  const tenant = await site.tenant(t);
  for (const title of ["One", "Two"]) await tenant.api.session({ id: title, title });
  const visitor = await tenant.visit("/sessions");
  const titles = () => visitor.page.locator("td > a").allTextContents();
  const place = await top(visitor.link("One"));
  await visitor.field("Title or id").fill("half a sea");
  await tenant.api.attach("One").ask("Hello");
  await tenant.api.session({ title: "Three" });
  await tenant.api.stub.deleteSession({ sessionId: "Two" });
  await visitor.page.locator("tr.gone").waitFor();
  await visitor.page.getByRole("row").getByText("Answered").waitFor();
  assert.deepEqual([await titles(), await top(visitor.link("One"))], [["Two", "One"], place]);
  await visitor.button("Show what has changed").click();
  assert.deepEqual(
    [await titles(), await visitor.field("Title or id").inputValue()],
    [["Three", "One"], "half a sea"],
  );
  assert.ok(await visitor.button("Show what has changed").isHidden());
});

test("a click that is meant for one request never approves another", LIMIT, async (t) => {
  const tenant = await site.tenant(t);
  model.otherwise = obey;
  const open = () => collect(tenant.api.requests());
  for (const [at, id] of ["first", "second"].entries()) {
    await (await tenant.api.session({ id })).prompt(calls("refund"));
    await until(async () => (await open()).length > at);
  }
  const visitor = await tenant.visit("/inbox");
  const [{ page }, reason] = [visitor, visitor.field("Reason to decline").last()];
  await reason.fill("Too m");
  await visitor.button("Approve").first().hover();
  const place = await top(reason);
  const request = (await open()).find(({ sessionId }) => sessionId === "first") ?? assert.fail();
  await tenant.api.reply(request, { approve: true });
  await visitor.sees("Someone else has answered this");
  await visitor.picture("inbox-answered");
  await page.keyboard.type("uch");
  assert.deepEqual([await reason.inputValue(), await top(reason)], ["Too much", place]);
  await page.mouse.down();
  await page.mouse.up();
  await visitor.button("Decline").last().click();
  await visitor.sees("You declined");
  for (const id of ["first", "second"])
    await until(async () => (await tenant.api.attach(id).get()).status === SessionStatus.IDLE);
  assert.equal(model.refunds, 1);
});

test(
  "a button that comes under the pointer in place of another takes no click at first",
  LIMIT,
  async (t) => {
    const tenant = await site.tenant(t);
    model.script(["Start.", never]);
    const session = await tenant.api.session();
    await session.prompt("Go");
    const visitor = await tenant.visit(`/sessions/${session.id}`);
    await visitor.sees("Start.");
    await visitor.button("Stop").hover();
    // The mark is brief, so polling could miss it.
    const settling = await visitor.page.evaluateHandle(() => ({
      seen: new Promise<string>((resolve) => {
        new MutationObserver(() => {
          const button = document.querySelector("button[data-settling]");
          if (button) resolve(`${button.textContent} ${getComputedStyle(button).pointerEvents}`);
        }).observe(document.body, { subtree: true, attributeFilter: ["data-settling"] });
      }),
    }));
    await session.interrupt();
    assert.equal(await settling.evaluate(({ seen }) => seen), "Resume none");
    await visitor.button("Resume").click();
    await answer(visitor, "Start.").nth(1).or(visitor.page.getByText("Answered")).first().waitFor();
  },
);

test("a conversation that is open outlives each service and the console", LIMIT, async (t) => {
  const tenant = await site.tenant(t);
  const session = await tenant.api.session();
  const visitor = await tenant.visit(`/sessions/${session.id}`, { allow: CUT_OFF });
  const offline = visitor.page.locator("#offline");
  await visitor.field("Message").fill("Still typing");
  for (const service of ["admission", "console", "recovery", "runner"] as const) {
    const [back, end] = [gate(), gate()];
    const reply = [`Before ${service}. `, back.opened, `After ${service}.`, end.opened];
    model.otherwise = reply;
    const turn = await session.prompt("Go");
    await visitor.sees(`Before ${service}.`);
    await site.kill(service);
    if (service === "admission" || service === "console") await offline.waitFor();
    await site.launch(service);
    back.open();
    await visitor.sees(`After ${service}.`);
    assert.equal(
      (await visitor.page.locator(".draft").allTextContents()).join(),
      `Before ${service}. After ${service}.`,
    );
    end.open();
    await turn.result();
    await visitor.sees("Answered");
    await offline.waitFor({ state: "hidden" });
  }
  assert.equal(await visitor.field("Message").inputValue(), "Still typing");
});

test("pages wait for a service that is away, and a form can be sent again", LIMIT, async (t) => {
  const tenant = await site.tenant(t);
  const session = await tenant.api.session({ title: "Waited for" });
  const allow = [...CUT_OFF, /status of 503/];
  const overview = await tenant.visit("/", { allow });
  await site.kill("recovery");
  await overview.page.locator("#runners").waitFor({ state: "detached" });
  await site.launch("recovery");
  await overview.page.locator("#runners").waitFor();

  const writer = await tenant.visit(`/sessions/${session.id}`, { allow });
  await site.kill("admission");
  await writer.field("Message").fill("Once only");
  await writer.button("Send").click();
  await writer.page.locator("#composer").getByText("cannot reach").waitFor();
  await writer.picture("service-away-live");
  await overview.link("Conversations").click();
  await overview.sees("Rewake is not answering");
  await overview.picture("service-away");
  await site.launch("admission");
  await overview.sees("Waited for");

  // This try arrives, but its answer is lost.
  await writer.page.route(
    "**/prompt",
    async (route) => {
      await route.fetch();
      await route.abort("connectionreset");
    },
    { times: 1 },
  );
  await writer.button("Send").click();
  await writer.sees("It is safe to try again.");
  await answer(writer, "Once only").waitFor();
  await writer.button("Send").click();
  await until(async () => (await writer.field("Message").inputValue()) === "");
  assert.equal((await tenant.api.stub.listInputs({ sessionId: session.id })).inputs.length, 1);
});

test("Back returns to each view, with its filter and its place, and it is live again", LIMIT, async (t) => {
  const tenant = await site.tenant(t);
  model.script([paragraphs("Line", 60)]);
  const session = await tenant.api.session({ title: "Tea" });
  await session.ask("Go");
  const visitor = await tenant.visit("/sessions");
  const { page } = visitor;
  await visitor.field("Title or id").fill("tea");
  await visitor.button("Search").click();
  await page.waitForURL(/q=tea/);
  await visitor.link("Tea").click();
  await visitor.sees("Line 59.");
  await page.evaluate(() => scrollTo(0, 300));
  // A click would scroll to the link first.
  await visitor.link("Timeline").dispatchEvent("click");
  await page.waitForURL(/timeline/);
  await page.goBack();
  await page.waitForFunction(() => scrollY === 300);
  await tenant.api.stub.updateSession({ sessionId: session.id, title: "Green tea" });
  await until(async () => (await page.title()) === "Green tea · Rewake");
  await page.goBack();
  await visitor.sees("Green tea");
  assert.equal(await visitor.field("Title or id").inputValue(), "tea");
});

test("the keyboard is enough to find, prompt and delete a conversation", LIMIT, async (t) => {
  const tenant = await site.tenant(t);
  await tenant.api.session({ id: "chat", title: "Tea" });
  const visitor = await tenant.visit("/sessions");
  const [{ page }, { keyboard }] = [visitor, visitor.page];
  const hasFocus = (target: Locator) => target.evaluate((element) => element === document.activeElement);
  const tabTo = async (target: Locator) => {
    for (let presses = 0; !(await hasFocus(target)); presses++) {
      assert.ok(presses < 40, `never reached ${String(target)}`);
      await keyboard.press("Tab");
    }
  };
  await keyboard.press("Tab");
  assert.ok(await hasFocus(visitor.link("Skip to the content")));
  await keyboard.press("Enter");
  await keyboard.press("Tab");
  assert.ok(await hasFocus(visitor.link("New chat")));
  await keyboard.type("/tea\n");
  await page.waitForURL(/q=tea&/);
  await tabTo(visitor.link("Tea"));
  await keyboard.press("Enter");
  await page.waitForURL("/sessions/chat");
  await tabTo(visitor.field("Message"));
  await keyboard.type("either/or");
  await keyboard.press("Shift+Enter");
  await keyboard.type("both\n");
  await answer(visitor, "both").waitFor();
  assert.equal(await page.locator(".user .verbatim").textContent(), "either/or\nboth");
  assert.ok(await hasFocus(visitor.field("Message")));

  const remove = page.getByRole("main").getByRole("button", { name: "Delete" });
  await tabTo(remove);
  await keyboard.press("Enter");
  await visitor.sees("erased for good");
  await visitor.picture("confirm", false);
  assert.ok(await hasFocus(visitor.button("Cancel")));
  await keyboard.press("Escape");
  await page.locator("form[aria-busy]").waitFor({ state: "detached" });
  assert.ok(await hasFocus(remove));
  assert.equal((await collect(tenant.api.sessions())).length, 1);
  for (const key of ["Enter", "Tab", "Enter"]) await keyboard.press(key);
  await visitor.sees("The conversation was deleted.");
  assert.deepEqual(await collect(tenant.api.sessions()), []);
});

test("any id has an address of its own", LIMIT, async (t) => {
  const tenant = await site.tenant(t);
  const ids = ["..", ".", "a/b", "<b>", "%2E%2E", "a?b#c d+é", "..\\x"];
  for (const id of ids) await tenant.api.session({ id, title: `Of ${id}` });
  const visitor = await tenant.visit("/sessions");
  for (const [at, id] of ids.entries()) {
    await visitor.link(`Of ${id}`).click();
    await visitor.field("Message").fill(`Number ${at}`);
    await visitor.button("Send").click();
    await answer(visitor, `Number ${at}`).waitFor();
    assert.equal(await visitor.page.locator("#facts dd").first().textContent(), id);
    assert.equal((await tenant.api.stub.listInputs({ sessionId: id })).inputs.length, 1, id);
    await visitor.page.goBack();
  }
});

test("an address that leads nowhere says so", LIMIT, async (t) => {
  const visitor = await (await site.tenant(t)).visit("/", { allow: [/status of 40[04]/] });
  const wrong = {
    "/nothing": 404,
    "/sessions/%3Cb%3E": 404,
    "/sessions/a/delete": 404,
    "/sessions/%FF": 400,
    "/sessions/a%00": 400,
  };
  for (const [address, status] of Object.entries(wrong)) {
    assert.equal((await visitor.page.goto(address))?.status(), status, address);
    await visitor.link("Go to the start").waitFor();
    assert.equal(await visitor.page.locator("b").count(), 0);
  }
  assert.deepEqual(await visitor.flaws(), []);
});
