// The example as its README starts it, but with a scripted model, on free ports, and with each service apart.
import assert from "node:assert/strict";
import { once } from "node:events";
import { readFileSync, writeFileSync } from "node:fs";
import { type AddressInfo, createServer } from "node:net";
import { join, resolve } from "node:path";
import type { TestContext } from "node:test";
import { type Browser, type BrowserContextOptions, chromium } from "playwright-core";
import { findProgram, run, Stack } from "../../../clients/typescript/test/stack.js";
import { Visitor } from "./visitor.js";

export class Site extends Stack {
  origin = "";
  #config = "";
  #shop = "";
  #staffKey = "";
  #browser?: Browser;

  override async start(): Promise<void> {
    // The configuration names the page's port, so it is held until then, or a service could be given it.
    const holder = createServer((socket) => socket.destroy()).unref();
    await once(holder.listen(0, "127.0.0.1"), "listening");
    const port = String((holder.address() as AddressInfo).port);
    this.origin = `http://127.0.0.1:${port}`;
    const shop = ["../support-agent/shop.py", "--port", "0"];
    this.#shop = (await this.spawn("python3", shop, /is at (\S+)\n/)).match;
    await super.start();
    this.#staffKey = await this.createKey("read", "approve", "manage");
    const env = { ...process.env, PORT: port, REWAKE_URL: this.url };
    await once(holder.close(), "close");
    await this.spawn(process.execPath, ["--import", "tsx", "stand-in/serve.ts"], /The chat is at/, { env });
    this.#browser = await chromium.launch({
      executablePath: process.env.CHROMIUM ?? findProgram("chromium"),
      args: ["--disable-gpu", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"],
    });
  }

  /** Puts the example's configuration in place of the stack's own, keeping only the model's address. */
  override launch(service: Parameters<Stack["launch"]>[0]): Promise<void> {
    const path = join(this.folder, "rewake.toml");
    if (!this.#config) {
      const model = /base_url = "(.+)"/.exec(readFileSync(path, "utf8"))?.[1] ?? assert.fail("no model");
      this.#config = readFileSync("rewake.toml", "utf8")
        .replace("http://127.0.0.1:8080/v1", model)
        .replaceAll("http://127.0.0.1:8000", this.origin)
        .replaceAll("http://127.0.0.1:9000", this.#shop)
        .replace('tenant = "default"', 'tenant = "acme"');
      writeFileSync(path, this.#config);
    }
    return super.launch(service);
  }

  override async stop(): Promise<void> {
    await this.#browser?.close();
    await super.stop();
  }

  /** Runs the command line with the staff's key. */
  async staff(...args: string[]): Promise<string> {
    const env = { REWAKE_URL: this.url, REWAKE_API_KEY: this.#staffKey };
    return (await run(resolve(process.env.REWAKE_BIN ?? ""), args, { env })).stdout;
  }

  /** Signs in, in a browser of its own. The test fails if the page throws. */
  async visit(t: TestContext, name: string, options: BrowserContextOptions = {}): Promise<Visitor> {
    assert.ok(this.#browser);
    const page = await this.#browser.newPage({
      viewport: { width: 1100, height: 700 },
      reducedMotion: "reduce",
      ...options,
    });
    const errors: Error[] = [];
    page.on("pageerror", (error) => errors.push(error));
    t.after(async () => {
      await page.close();
      assert.deepEqual(errors, []);
    });
    await page.goto(this.origin);
    const visitor = new Visitor(page);
    await visitor.signIn(name);
    return visitor;
  }
}
