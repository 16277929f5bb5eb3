// A person at a page. Their test fails if the page throws, logs an error, breaks its policy or calls another origin.
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { basename, join } from "node:path";
import { after, type TestContext } from "node:test";
import axe from "axe-core";
import { type Browser, type BrowserContextOptions, chromium, type Locator, type Page } from "playwright-core";
import { findProgram } from "../../clients/typescript/test/stack.js";

export interface VisitOptions extends BrowserContextOptions {
  /** To be signed in with. */
  key?: string;
  /** Faults that the test causes. Chromium logs each refusal, as "... a status of 404 ...". */
  allow?: RegExp[];
}

export const PHONE = { viewport: { width: 390, height: 844 }, isMobile: true, hasTouch: true };
const PATIENCE_MS = 20_000;
/** Names under `.test` and `.localhost` lead to this machine, and no other name leads anywhere. */
const NAMES = "MAP *.test 127.0.0.1, MAP *.localhost 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1";

export const cookieName = (origin: string) => `rewake_key_${new URL(origin).port}`;

let browser: Promise<Browser> | undefined;
after(async () => (await browser)?.close());

export class Visitor {
  readonly #faults: string[] = [];

  private constructor(
    readonly page: Page,
    readonly origin: string,
    private readonly allowed: RegExp[],
  ) {}

  /** With cookies of their own. */
  static async open(t: TestContext, url: string, { key, allow = [], ...options }: VisitOptions = {}) {
    browser ??= chromium.launch({
      executablePath: process.env.CHROMIUM ?? findProgram("chromium"),
      args: ["--disable-gpu", "--disable-quic", "--no-proxy-server", `--host-resolver-rules=${NAMES}`],
    });
    const { origin } = new URL(url);
    const usual = { viewport: { width: 1280, height: 800 }, locale: "en-GB", timezoneId: "UTC" };
    const context = await (await browser).newContext({ ...usual, baseURL: origin, ...options });
    context.setDefaultTimeout(PATIENCE_MS);
    if (key)
      await context.addCookies([{ name: cookieName(origin), value: key, url: origin, httpOnly: true }]);
    // tsx puts calls to this into the functions that a test has the page evaluate.
    await context.addInitScript("globalThis.__name = (named) => named");
    const visitor = new Visitor(await context.newPage(), origin, [...allow]);
    visitor.#watch();
    t.after(async () => {
      const faults = visitor.#faults.filter((fault) => !visitor.allowed.some((it) => it.test(fault)));
      await context.close();
      assert.deepEqual(faults, []);
    });
    if (process.env.REWAKE_TEST_ASSETS) await serveAssets(visitor.page, process.env.REWAKE_TEST_ASSETS);
    await visitor.page.goto(url);
    return visitor;
  }

  /** Chromium logs a violation of the policy as an error. */
  #watch(): void {
    const context = this.page.context();
    context.on("weberror", (error) => this.#faults.push(`thrown: ${error.error().stack ?? ""}`));
    context.on("console", (message) => {
      if (message.type() === "error") this.#faults.push(`${message.text()} at ${message.location().url}`);
    });
    context.on("request", (request) => {
      if (new URL(request.url()).origin !== this.origin) this.#faults.push(`request to ${request.url()}`);
    });
  }

  allow(...faults: RegExp[]): void {
    this.allowed.push(...faults);
  }

  /** The path and the query. */
  get address(): string {
    return this.page.url().slice(this.origin.length);
  }

  button(name: string | RegExp): Locator {
    return this.page.getByRole("button", { name, exact: true });
  }

  link(name: string | RegExp): Locator {
    return this.page.getByRole("link", { name, exact: true });
  }

  field(label: string | RegExp): Locator {
    return this.page.getByLabel(label, { exact: true });
  }

  /** Waits until this text shows somewhere, and the rest of its page has come too. */
  async sees(text: string | RegExp): Promise<void> {
    await this.page.getByText(text).filter({ visible: true }).first().waitFor();
    await this.page.waitForLoadState();
  }

  /** Says yes to the question that an action asks first. */
  confirm(): Promise<void> {
    return this.page.locator("#confirm button[value=yes]").click();
  }

  /** What axe finds, by all its rules or by these, and whether the page scrolls sideways. */
  async flaws(runOnly?: string[]): Promise<string[]> {
    // After a click, the next page may still lack its styles.
    await this.page.waitForLoadState();
    if (!(await this.page.evaluate(() => "axe" in window))) await this.page.evaluate(axe.source);
    return this.page.evaluate(async (runOnly) => {
      const injected = (window as unknown as { axe: typeof axe }).axe;
      const { violations } = await injected.run({ runOnly, preload: false, resultTypes: ["violations"] });
      const { scrollWidth, clientWidth } = document.documentElement;
      return [
        ...violations.map(({ id, nodes }) => `${id} (${nodes.length}): ${nodes[0]?.html ?? ""}`),
        ...(scrollWidth > clientWidth ? [`${scrollWidth} px wide, in ${clientWidth}`] : []),
      ];
    }, runOnly);
  }

  /** Saves a screenshot in the folder that REWAKE_TEST_SCREENSHOTS names, if it is set. */
  async picture(name: string, fullPage = true): Promise<void> {
    const folder = process.env.REWAKE_TEST_SCREENSHOTS;
    // Hiding the caret takes an inline style, which the policy forbids.
    if (folder) await this.page.screenshot({ path: join(folder, `${name}.png`), fullPage, caret: "initial" });
  }
}

/** Takes styles and scripts from a folder, so that a change to them can be tried with no build. */
async function serveAssets(page: Page, folder: string): Promise<void> {
  const read = (name: string) => readFileSync(join(folder, name), "utf8");
  await page.route("**/assets/*.js", (route) =>
    route.fulfill({ contentType: "text/javascript", body: read(basename(route.request().url())) }),
  );
  await page.route("**/assets/console.css", (route) => {
    const body = ["frame.css", "conversations.css", "operations.css"].map(read).join("");
    return route.fulfill({ contentType: "text/css", body });
  });
}
