// Acting on a conversation: starting, steering, changing and deleting it.
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import { answers, listed, REFUND, said, send, serveConversations, stands, watch } from "./conversations.js";
import { BudgetScope, collect, Delivery, echo, LIMIT, never, PHONE, until } from "./site.js";

const site = serveConversations();
const { model } = site;

const PIXEL = Buffer.from(
  "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg==",
  "base64",
);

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
  await answers(visitor, "Three");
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
