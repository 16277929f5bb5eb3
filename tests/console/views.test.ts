// Follows the links of `rewake demo --console` to each kind of page, and looks at it in both themes and on a phone.
//
// With REWAKE_TEST_SCREENSHOTS naming a folder, it saves a picture of each. The README's is `console.png` there.
import assert from "node:assert/strict";
import { type ChildProcess, spawn } from "node:child_process";
import { once } from "node:events";
import { createInterface } from "node:readline";
import { after, before, test } from "node:test";
import { BINARY, first, LIMIT, PHONE, Visitor } from "./site.js";

const SECTIONS = [
  "",
  "sessions",
  "new",
  "inbox",
  "agents",
  "schedules",
  "spending",
  "webhooks",
  "quarantine",
  "tenants",
];
const LOOKS = {
  light: { colorScheme: "light" },
  dark: { colorScheme: "dark" },
  phone: { colorScheme: "light", ...PHONE },
} as const;
const MAX_VIEWS = 80;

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

/** Addresses of one kind differ only in an id or a filter. The demo's conversations all look different. */
function kindOf({ pathname }: URL): string {
  const [section = "", name, part] = pathname.slice(1).split("/");
  if (section === "sessions" && !part) return name && !/^ses_|%/.test(name) ? `session-${name}` : section;
  if (section === "inbox" && name) return "request";
  return [section || "overview", part ?? (name && "one")].filter(Boolean).join("-");
}

test("each view is accessible and fits its window", { timeout: 3 * LIMIT.timeout }, async (t) => {
  const visitors = new Map<string, Visitor>();
  for (const [look, options] of Object.entries(LOOKS))
    visitors.set(look, await Visitor.open(t, origin, options));
  const views = new Map([["overview", "/"]]);
  const flaws: string[] = [];
  for (const [name, address] of views) {
    assert.ok(views.size <= MAX_VIEWS);
    await Promise.all(
      [...visitors].map(async ([look, visitor]) => {
        assert.equal((await visitor.page.goto(address))?.status(), 200, address);
        flaws.push(...(await visitor.flaws()).map((flaw) => `${address} (${look}): ${flaw}`));
        await visitor.picture(`${name}.${look}`);
      }),
    );
    const links = await visitors
      .get("light")
      ?.page.locator("a[href^='/']:not([download])")
      .evaluateAll((all) => all.map((link) => (link as HTMLAnchorElement).href));
    for (const url of (links ?? []).map((link) => new URL(link))) {
      if (!views.has(kindOf(url))) views.set(kindOf(url), url.pathname + url.search);
    }
  }
  assert.deepEqual(flaws, []);
  const reached = [...views.values()].map((address) => address.split(/[/?]/)[1]);
  assert.deepEqual(
    SECTIONS.filter((section) => !reached.includes(section)),
    [],
  );
});
