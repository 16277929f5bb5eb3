// Follows the links of `rewake demo --console` to each kind of page, and looks at it in both themes and on a phone.
//
// With REWAKE_TEST_SCREENSHOTS naming a folder, it saves a picture of each. `console.png` there is `docs/console.png`,
// which wants the font Inter.
import assert from "node:assert/strict";
import { type ChildProcess, spawn } from "node:child_process";
import { once } from "node:events";
import { createInterface } from "node:readline";
import { after, before, test } from "node:test";
import { BINARY, first, LIMIT, PHONE, Visitor } from "./site.js";

/** Links must lead to these. A view that is added later is looked at without being named here. */
const KNOWN_VIEWS =
  `new sessions sessions-details sessions-messages sessions-steps inbox request agents new-agent
  agents-edit agents-compare schedules new-schedule schedules-one schedules-edit spending spending-one webhooks
  webhooks-one quarantine tenants`.split(/\s+/);
/** Between them, these have each thing that a conversation can show. */
const CONVERSATIONS = ["order-1042", "which-tea", "first-quarter", "refund-1088", "bedtime"];
const DESK = { width: 1280, height: 800 };
const LOOKS = [
  { name: "light", colorScheme: "light", size: DESK, rules: undefined },
  { name: "dark", colorScheme: "dark", size: DESK, rules: ["color-contrast", "link-in-text-block"] },
  { name: "phone", colorScheme: "light", size: PHONE.viewport, rules: undefined },
] as const;
const MAX_VIEWS = 60;

let demo: ChildProcess;
let origin = "";
before(async () => {
  const child = spawn(BINARY, ["demo", "--console", "--listen", "127.0.0.1:0"], {
    stdio: ["pipe", "pipe", "inherit"],
  });
  demo = child;
  const line = await first(createInterface(child.stdout), (line) => line.startsWith("The console is at "));
  origin = line.slice(line.indexOf("http"));
}, LIMIT);
after(async () => {
  if (demo.kill("SIGTERM")) await once(demo, "exit");
});

/** Addresses of one kind differ only in an id or a filter. */
function kindOf(address: string): string {
  const [section = "", name, part] = new URL(address, origin).pathname.slice(1).split("/");
  if (section === "inbox" && name) return "request";
  return [section || "overview", part ?? (name && "one")].filter(Boolean).join("-");
}

/** In a window as tall as the page, so that what sticks to its edges covers nothing. */
async function picture(visitor: Visitor, name: string, width: number): Promise<void> {
  if (!process.env.REWAKE_TEST_SCREENSHOTS) return;
  const height = await visitor.page.evaluate(() => document.documentElement.scrollHeight);
  await visitor.page.setViewportSize({ width, height });
  await visitor.picture(name, false);
}

test("each view is accessible and fits its window", { timeout: 3 * LIMIT.timeout }, async (t) => {
  const visitor = await Visitor.open(t, origin);
  const { page } = visitor;
  const views = new Map([
    ["overview", "/"],
    ["agents-one", "/agents/sommelier"],
    ["sessions-one", "/sessions/invoice"],
    ["sessions-timeline", "/sessions/first-pot/timeline"],
    ...CONVERSATIONS.map((id) => [`sessions-${id}`, `/sessions/${id}`] as const),
  ]);
  const flaws: string[] = [];
  for (const [view, address] of views) {
    assert.ok(views.size <= MAX_VIEWS);
    assert.equal((await page.goto(address))?.status(), 200, address);
    for (const { name, colorScheme, size, rules } of LOOKS) {
      await page.emulateMedia({ colorScheme });
      await page.setViewportSize(size);
      flaws.push(
        ...(await visitor.flaws(rules && [...rules])).map((flaw) => `${address} (${name}): ${flaw}`),
      );
      await picture(visitor, `${view}.${name}`, size.width);
    }
    await page.setViewportSize(DESK);
    const links = await page.evaluate(() =>
      [...document.links].map((link) => link.getAttribute("href") ?? ""),
    );
    for (const link of links.filter((link) => link.startsWith("/") && !link.includes("/files/"))) {
      if (!views.has(kindOf(link))) views.set(kindOf(link), link);
    }
  }
  assert.deepEqual(flaws, []);
  assert.deepEqual(
    KNOWN_VIEWS.filter((view) => !views.has(view)),
    [],
  );
});

test(
  "on a phone, a conversation opens at its end, and the last section is within reach",
  LIMIT,
  async (t) => {
    const visitor = await Visitor.open(t, `${origin}/sessions/order-1042`, PHONE);
    const { page } = visitor;
    await page.waitForFunction(
      () => scrollY > 0 && document.documentElement.scrollHeight - scrollY - innerHeight < 2,
    );
    await visitor.link("Tenants").tap();
    await page.waitForURL("/tenants");
    const { x, width } = (await visitor.link("Tenants").boundingBox()) ?? assert.fail();
    assert.ok(x > 0 && x + width < PHONE.viewport.width);
    await visitor.picture("last-section");
  },
);

test("the README's picture has a call that waits for approval", LIMIT, async (t) => {
  const visitor = await Visitor.open(t, `${origin}/sessions/refund-1088`, { deviceScaleFactor: 1.25 });
  assert.ok(await visitor.button("Approve").isVisible());
  await visitor.picture("console", false);
});
