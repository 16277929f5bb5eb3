import assert from "node:assert/strict";
import { once } from "node:events";
import { get, type IncomingMessage } from "node:http";
import { after, before, test } from "node:test";
import { echo, gate, never } from "../../../clients/typescript/test/model.js";
import { LIMIT, until } from "../../../clients/typescript/test/stack.js";
import { Site } from "./site.js";

const site = new Site();
const { model } = site;
model.reportsUsage = true;
before(() => site.start(), LIMIT);
after(() => site.stop());

const FIND = { call: "find_order", with: { number: 1042 } };
const REFUND = { call: "refund_order", with: { number: 1042, cents: 3500 } };
const SPENT = "Your budget is spent.";

test("two users see only their own chats", LIMIT, async (t) => {
  const [ada, bob] = [await site.visit(t, "Ada"), await site.visit(t, "Bob")];
  model.script(["For Ada."], ["For Ada again."], ["For Bob."]);
  await ada.picture("welcome");
  await ada.send("Ada's first");
  await ada.settles("For Ada.");
  const adasChat = ada.page.url();
  await ada.button("New chat").click();
  await ada.sees("How can we help?");
  await ada.send("Ada's second");
  await ada.settles("For Ada again.");
  await bob.send("Bob's only");
  await bob.settles("For Bob.");

  await ada.page.reload();
  assert.deepEqual(await ada.chats("Ada's second"), ["Ada's second", "Ada's first"]);
  assert.deepEqual(await bob.chats("Bob's only"), ["Bob's only"]);
  await ada.page.getByRole("link", { name: "Ada's first" }).click();
  assert.deepEqual(await ada.settles("For Ada."), ["Ada's first", "For Ada."]);

  await bob.page.goto(adasChat);
  assert.deepEqual(await bob.settles("How can we help?"), []);
  await bob.send("Let me in");
  await bob.page.getByRole("alert").waitFor();
  assert.deepEqual(await bob.settles("How can we help?"), []);
  assert.equal(model.requests, 3);

  await ada.button("Sign out").click();
  await ada.picture("sign-in");
  await ada.signIn("Bob");
  assert.deepEqual(await ada.chats("Bob's only"), ["Bob's only"]);
});

test("a reload in mid-answer ends with the text once, and HTML stays text", LIMIT, async (t) => {
  const prompt = "Show me <i>HTML</i>";
  const head = 'Grüße 🌍! <b>bold</b> <img src="x" onerror="document.title = 1">';
  const tail = "\n<script>document.title = 2</script> & that is all.";
  const user = await site.visit(t, "Cleo");
  const reloaded = gate();
  model.script([head, reloaded.opened, tail]);
  await user.send(prompt);
  await user.sees(head);
  await user.page.reload();
  await user.sees(head);
  await user.picture("resumed");
  reloaded.open();

  assert.deepEqual(await user.settles("that is all."), [prompt, head + tail]);
  assert.deepEqual(await user.chats(prompt), [prompt]);
  assert.equal(await user.page.locator(".text *, h1 *, a *").count(), 0);
  assert.equal(model.requests, 1);
});

test("a runner killed in mid-answer ends with the new text alone", LIMIT, async (t) => {
  const user = await site.visit(t, "Dev");
  model.script(["A first try that", never], ["The whole ", "answer."]);
  await user.send("Tell me");
  await user.sees("A first try that");
  await site.kill("runner");
  await site.launch("runner");

  assert.deepEqual(await user.settles("The whole answer."), ["Tell me", "The whole answer."]);
  await user.page.reload();
  assert.deepEqual(await user.settles("The whole answer."), ["Tell me", "The whole answer."]);
});

for (const signal of ["SIGKILL", "SIGTERM"] as const)
  test(`the page finds its way back when Admission gets ${signal} in mid-answer`, LIMIT, async (t) => {
    const user = await site.visit(t, `Eve ${signal}`);
    const back = gate();
    model.script(["Before, ", back.opened, "and after."]);
    await user.send("Tell me");
    await user.sees("Before,");
    site.signal("admission", signal);
    await user.page.getByText("Trying again…").waitFor();
    await site.kill("admission");
    await user.picture("unreachable");
    await site.launch("admission");
    await user.sees("Answering…");
    back.open();

    assert.deepEqual(await user.settles("and after."), ["Tell me", "Before, and after."]);
    assert.equal(await user.page.locator(".notice").count(), 0);
  });

test("an answer outlasts the token that asked for it", LIMIT, async (t) => {
  const user = await site.visit(t, "Fay");
  await user.page.route(/stand-in\/token/, (route) =>
    route.continue({ url: `${route.request().url()}&seconds=7` }),
  );
  const renewed = gate();
  model.script(["Before, ", renewed.opened, "and after."]);
  const resumed = user.page.waitForResponse(/\/stream$/);
  await user.send("Tell me");
  await resumed;
  renewed.open();

  assert.deepEqual(await user.settles("and after."), ["Tell me", "Before, and after."]);
  assert.equal(await user.page.locator(".notice").count(), 0);
});

test("the user approves a look-up, and a refund waits for staff, across reloads", LIMIT, async (t) => {
  const user = await site.visit(t, "Finn");
  const prompt = "The teapot in order 1042 arrived broken.";
  model.script(["I will look it up.", FIND], ["I will ask for a refund.", REFUND], ["It is refunded."]);
  await user.send(prompt);
  await user.settles("Needs your approval");
  await user.page.reload();
  await user.settles('"number": 1042');
  await user.picture("approval");
  await user.button("Approve").click();

  await user.sees("A member of staff has to approve this.");
  await user.page.reload();
  await user.sees("A member of staff has to approve this.");
  await user.picture("staff");
  assert.equal(await user.button("Approve").count(), 0);
  const request = /req_\w+/.exec(await site.staff("requests"))?.[0] ?? assert.fail("no request");
  await site.staff("approve", user.chatId, request);

  assert.deepEqual(await user.settles("It is refunded."), [
    prompt,
    "I will look it up.",
    "I will ask for a refund.",
    "It is refunded.",
  ]);
  assert.deepEqual(await user.page.locator("summary").allTextContents(), [
    "find_order Done",
    "refund_order Done",
  ]);
  assert.match((await user.page.getByLabel("refund_order").textContent()) ?? "", /"refunded_cents": 3500/);
  assert.equal(await user.page.locator(".notice").count(), 0);
});

test("a declined call does not run, and the model goes on", LIMIT, async (t) => {
  const user = await site.visit(t, "Gus");
  model.script([FIND], ["Then I will not."]);
  await user.send("Where is 1042?");
  await user.button("Decline").click();

  assert.deepEqual(await user.settles("Then I will not."), ["Where is 1042?", "Then I will not."]);
  assert.deepEqual(await user.page.locator("summary").allTextContents(), ["find_order Declined"]);
});

test("a message in place of a reply declines the call", LIMIT, async (t) => {
  const user = await site.visit(t, "Gwen");
  model.script([FIND], ["As you wish."]);
  await user.send("Where is 1042?");
  await user.settles("Needs your approval");
  await user.send("Never mind");

  assert.deepEqual(await user.settles("As you wish."), ["Where is 1042?", "Never mind", "As you wish."]);
  assert.deepEqual(await user.page.locator("summary").allTextContents(), ["find_order Declined"]);
});

test("earlier messages and older chats come a page at a time", LIMIT, async (t) => {
  const user = await site.visit(t, "Gil");
  model.script(["One."], ["Two."], ["Three."]);
  await user.send("Old");
  await user.settles("One.");
  await user.button("New chat").click();
  await user.sees("How can we help?");
  await user.send("New");
  await user.settles("Two.");
  await user.send("More");
  await user.settles("Three.");
  await user.page.route(/\/(messages|chats)\?/, (route) =>
    route.continue({ url: `${route.request().url()}&limit=1` }),
  );
  await user.page.reload();

  assert.deepEqual(await user.settles("Three."), ["More", "Three."]);
  await user.button("Earlier messages").click();
  assert.deepEqual(await user.settles("Two."), ["New", "Two.", "More", "Three."]);
  await user.button("Older chats").click();
  assert.deepEqual(await user.chats("Old"), ["New", "Old"]);
});

test("Stop ends the turn, keeps the text so far, and the chat goes on", LIMIT, async (t) => {
  const user = await site.visit(t, "Hana");
  model.script(["Once upon a time", never], ["The end."]);
  await user.send("A long story");
  await user.sees("Once upon a time");
  await user.button("Stop").click();

  assert.deepEqual(await user.settles("Stopped"), ["A long story", "Once upon a time"]);
  await user.page.reload();
  assert.deepEqual(await user.settles("Stopped"), ["A long story", "Once upon a time"]);
  await user.picture("stopped");
  await user.send("A short one");
  assert.deepEqual((await user.settles("The end.")).slice(2), ["A short one", "The end."]);
});

test("Stop withdraws what waits for staff", LIMIT, async (t) => {
  const user = await site.visit(t, "Ian");
  model.script([REFUND]);
  await user.send("Pay me back");
  await user.sees("A member of staff has to approve this.");
  await user.button("Stop").click();
  await user.settles("Stopped");
  assert.doesNotMatch(await site.staff("requests", user.chatId), /req_/);
  assert.equal(await user.page.locator(".notice").count(), 0);
  await user.page.reload();
  await user.settles("Stopped");
});

test("a spent budget refuses a message, which goes back to the box", LIMIT, async (t) => {
  const user = await site.visit(t, "Ivy");
  await site.staff("budgets", "set", "--subject", "Ivy", "--tokens", "100");
  model.script(["One."], ["Two."]);
  await user.send("First");
  await user.settles("One.");
  await user.send("Second");
  await user.page.getByRole("alert").getByText(SPENT).waitFor();

  assert.deepEqual(await user.settles("One."), ["First", "One."]);
  assert.equal(await user.page.getByLabel("Message", { exact: true }).inputValue(), "Second");
  await user.picture("budget");
  await site.staff("budgets", "delete", "--subject", "Ivy");
  await user.button("Send").click();
  assert.deepEqual(await user.settles("Two."), ["First", "One.", "Second", "Two."]);
  assert.equal(await user.page.getByRole("alert").count(), 0);
});

test("a budget spent in mid-turn shows, and the answer goes on once it is raised", LIMIT, async (t) => {
  const user = await site.visit(t, "Jo");
  await site.staff("budgets", "set", "--subject", "Jo", "--tokens", "100");
  model.script([FIND], ["It was delivered."]);
  await user.send("Where is 1042?");
  await user.button("Approve").click();
  await user.settles(SPENT);
  await user.page.reload();
  await user.settles(SPENT);
  await user.picture("budget-mid-turn");
  assert.equal(await user.page.getByRole("alert").count(), 1);

  await site.staff("budgets", "delete", "--subject", "Jo");
  await until(() => model.requests === 2);
  await user.button("Check again").click();
  assert.deepEqual(await user.settles("It was delivered."), ["Where is 1042?", "It was delivered."]);
  assert.equal(await user.page.getByRole("alert").count(), 0);
});

test("a failed answer shows without the provider's words, and can be asked for again", LIMIT, async (t) => {
  const user = await site.visit(t, "Kai");
  model.script();
  await user.send("Hello");
  const alert = user.page.getByRole("log").getByRole("alert");
  assert.doesNotMatch(await alert.innerText(), /script is over/);
  await user.picture("failed");

  model.script(["Hello, Kai."]);
  await user.button("Answer again").click();
  assert.deepEqual(await user.settles("Hello, Kai."), ["Hello", "Hello, Kai."]);
  assert.equal(await user.page.getByRole("alert").count(), 0);
});

test("an edit replaces all that follows, also for the model", LIMIT, async (t) => {
  const user = await site.visit(t, "Lea");
  model.script(["One."], ["Two."], (last, messages) => [`${last}, of ${messages.length}.`], ["Another."]);
  await user.send("First");
  await user.settles("One.");
  await user.send("Second");
  await user.settles("Two.");
  await user.button("Edit").first().click();
  await user.page.getByLabel("New text").fill("Better");
  await user.picture("edit");
  await user.button("Save").click();
  // The other message is the system prompt.
  assert.deepEqual(await user.settles("Better, of"), ["Better", "Better, of 2."]);

  await user.button("Answer again").click();
  assert.deepEqual(await user.settles("Another."), ["Better", "Another."]);
  await user.page.reload();
  assert.deepEqual(await user.settles("Another."), ["Better", "Another."]);
});

test("on a phone, a file reaches the model and stays with its message", LIMIT, async (t) => {
  const viewport = { width: 375, height: 667 };
  const user = await site.visit(t, "Max", { viewport, isMobile: true, hasTouch: true, colorScheme: "dark" });
  model.script(echo);
  const name = `<b>${"long".repeat(20)}.txt`;
  const chooser = user.page.waitForEvent("filechooser");
  await user.button("Attach a file").tap();
  await (await chooser).setFiles({ name, mimeType: "text/plain", buffer: Buffer.from("The spout is off.") });
  await user.button("Remove").waitFor();
  await user.send("Read this");
  await user.settles("The spout is off.");
  await user.page.reload();
  await user.settles("The spout is off.");
  await user.picture("phone");

  assert.deepEqual(await user.page.locator(".file").allTextContents(), [name]);
  assert.equal(await user.page.locator(".scroller").evaluate((log) => log.scrollWidth), viewport.width);
  await user.button("Chats").tap();
  assert.deepEqual(await user.chats("Read this"), ["Read this"]);
  await user.picture("phone-menu");
});

test("the stand-in gives no token to another site, or for a bad name", LIMIT, async () => {
  const token = (name: string, headers = {}) =>
    fetch(`${site.origin}/stand-in/token?name=${name}`, { method: "POST", headers });
  assert.equal((await token("Ada", { origin: "http://other.example" })).status, 403);
  assert.equal((await token("")).status, 400);
  const [rebound] = (await once(get(site.origin, { headers: { host: "other.example" } }), "response")) as [
    IncomingMessage,
  ];
  assert.equal(rebound.resume().statusCode, 403);
});
