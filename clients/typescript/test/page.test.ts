import assert from "node:assert/strict";
import { after, before, test, type TestContext } from "node:test";
import { type Browser, chromium } from "playwright-core";
import { Rewake } from "rewake";
import { echo, gate, never } from "./model.js";
import { findProgram, freePort, LIMIT, Stack } from "./stack.js";

const HEAD = 'Grüße 🌍! Here is HTML: <b>bold</b> <img src="x" onerror="document.title = 1">';
const TAIL = "\n<script>document.title = 2</script> & that is all.";

const stack = new Stack();
const { model } = stack;
let [origin, apiKey] = ["", ""];
let browser: Browser | undefined;
before(async () => {
  const port = await freePort();
  origin = `http://127.0.0.1:${port}`;
  await stack.start(`auth.required = true\nadmission.allowed_origins = ["${origin}"]`);
  apiKey = await stack.createKey("read", "prompt", "manage");
  const env = { ...process.env, REWAKE_URL: stack.url, REWAKE_API_KEY: apiKey };
  await stack.spawn(process.execPath, ["build/examples/chat-page/serve.js", String(port)], /listening/, {
    env,
  });
  browser = await chromium.launch({
    executablePath: process.env.CHROMIUM ?? findProgram("chromium"),
    args: ["--disable-gpu", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"],
  });
  model.otherwise = echo;
}, LIMIT);
after(async () => {
  await browser?.close();
  await stack.stop();
});

async function open(t: TestContext) {
  const page = await (browser ?? assert.fail()).newPage({ viewport: { width: 800, height: 450 } });
  t.after(() => page.close());
  const errors: Error[] = [];
  page.on("pageerror", (error) => errors.push(error));
  const click = (name: string) => page.getByRole("button", { name, exact: true }).last().click();
  const send = async (text: string) => {
    await page.getByLabel("Message").fill(text);
    await click("Send");
  };
  const sees = (text: string) => page.getByRole("log").getByText(text).last().waitFor();
  return { page, errors, click, send, sees, texts: () => page.locator("#log p").allTextContents() };
}

test("the chat page survives a reload in mid-reply, and shows HTML as text", LIMIT, async (t) => {
  const { page, errors, send, sees, texts } = await open(t);
  const reloaded = gate();
  model.script([HEAD, reloaded.opened, TAIL]);

  await page.goto(origin);
  await send("Show me <i>HTML</i>");
  await sees(HEAD);
  await page.reload();
  await sees(HEAD);
  assert.equal(await page.getByRole("status").textContent(), "Replying…");
  reloaded.open();
  await page.locator("#stop:disabled").waitFor();

  assert.deepEqual(await texts(), ["Show me <i>HTML</i>", HEAD + TAIL]);
  await page.getByRole("link", { name: "Show me <i>HTML</i>" }).waitFor();
  assert.equal(await page.locator("#log p *, #chats a *").count(), 0);
  assert.deepEqual([await page.title(), errors, model.requests], ["Rewake chat", [], 1]);
  assert.equal((await fetch(`${origin}/token`, { method: "POST" })).status, 403);
});

test("the chat page shows a prompt that waits or was stopped, and edits", LIMIT, async (t) => {
  const { page, errors, click, send, sees, texts } = await open(t);
  model.script(["so far", never], ["first answer"], ["second answer"], ["third answer"]);
  await page.goto(origin);
  await send("a");
  await sees("so far");
  await send("b");
  await sees("Waiting");
  await click("Stop");
  await sees("Not sent");
  await page.reload();
  await sees("Not sent");
  if (process.env.REWAKE_TEST_SCREENSHOT) await page.screenshot({ path: process.env.REWAKE_TEST_SCREENSHOT });
  await click("Go on");
  await sees("first answer");
  await click("Again");
  await sees("second answer");
  page.once("dialog", (dialog) => void dialog.accept("c"));
  await click("Edit");
  await sees("third answer");
  assert.deepEqual([await texts(), errors], [["a", "so far", "c", "third answer"], []]);
});

test("the chat page loads earlier messages, and outlasts its token", LIMIT, async (t) => {
  const { page, errors, click, send, sees, texts } = await open(t);
  const backend = new Rewake({ url: stack.url, apiKey });
  const session = await backend.session({ subject: "demo" });
  model.script();
  for (let count = 0; count < 11; count++) await session.ask(`#${count}.`);
  let tokens = 0;
  const refreshed = gate();
  await page.route("**/token", async (route) => {
    if (++tokens > 1) return route.continue().then(refreshed.open);
    return route.fulfill({ body: (await backend.createToken({ subject: "demo", lifetimeMs: 5000 })).token });
  });
  model.script(["before, ", refreshed.opened, "after"]);
  await page.goto(`${origin}/?session=${session.id}`);
  await sees("#10.");
  assert.equal((await texts()).length, 20);
  await click("Show earlier messages");
  await sees("#0.");
  await send("go");
  await sees("before, after");
  assert.deepEqual([(await texts()).slice(22), tokens, errors], [["go", "before, after"], 2, []]);
});
