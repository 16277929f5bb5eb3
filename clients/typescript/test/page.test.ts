import assert from "node:assert/strict";
import { test } from "node:test";
import { chromium } from "playwright-core";
import { gate } from "./model.js";
import { findProgram, freePort, LIMIT, Stack } from "./stack.js";

const HEAD = 'Grüße 🌍! Here is HTML: <b>bold</b> <img src="x" onerror="document.title = 1">';
const TAIL = "\n<script>document.title = 2</script> & that is all.";

test("the chat page survives a reload in mid-reply, and shows HTML as text", LIMIT, async (t) => {
  const stack = new Stack();
  t.after(() => stack.stop());
  const port = await freePort();
  await stack.start(`admission.allowed_origins = ["http://127.0.0.1:${port}"]`);
  const env = { ...process.env, REWAKE_URL: stack.url };
  await stack.spawn(process.execPath, ["build/examples/chat-page/serve.js", String(port)], /listening/, {
    env,
  });
  const browser = await chromium.launch({
    executablePath: process.env.CHROMIUM ?? findProgram("chromium"),
    args: ["--disable-gpu", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"],
  });
  t.after(() => browser.close());
  const page = await browser.newPage({ viewport: { width: 800, height: 450 } });
  const errors: Error[] = [];
  page.on("pageerror", (error) => errors.push(error));
  const reloaded = gate();
  stack.model.script([HEAD, reloaded.opened, TAIL]);

  await page.goto(`http://127.0.0.1:${port}/`);
  await page.getByLabel("Message").fill("Show me <i>HTML</i>");
  await page.getByRole("button", { name: "Send" }).click();
  await page.getByText(HEAD).waitFor();
  await page.reload();
  await page.getByText(HEAD).waitFor();
  assert.equal(await page.getByRole("status").textContent(), "Replying…");
  reloaded.open();
  await page.locator("#stop:disabled").waitFor();

  assert.deepEqual(await page.locator("#log p").allTextContents(), ["Show me <i>HTML</i>", HEAD + TAIL]);
  assert.equal(await page.locator("#log p *").count(), 0);
  assert.deepEqual([await page.title(), errors, stack.model.requests], ["Rewake chat", [], 1]);
  if (process.env.REWAKE_TEST_SCREENSHOT) await page.screenshot({ path: process.env.REWAKE_TEST_SCREENSHOT });
});
