// What a page of another site can do with the console, in the browser of someone who may do everything there.
import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { after, before, test, type TestContext } from "node:test";
import { freePort } from "../../clients/typescript/test/stack.js";
import { LIMIT, Rewake, serve, type Site, Visitor } from "./site.js";

const [keyed, keyless] = [serve(), serve("auth.required = false")];
const elsewhere = createServer((_, response) =>
  response.writeHead(200, { "content-type": "text/html" }).end("<p>Elsewhere"),
);
before(() => once(elsewhere.listen(0, "127.0.0.1"), "listening"));
after(() => elsewhere.close().closeAllConnections());

/** The browser's complaints are the point here. */
const ANYTHING = [/^/];

/** A session to aim at, and a browser that is signed in. */
async function prepare(t: TestContext, site: Site) {
  const apiKey = site === keyed ? (await site.tenant(t)).key : undefined;
  const api = new Rewake({ url: site.url, apiKey });
  t.after(() => api.close());
  const { id } = await api.session({ title: "A private matter" });
  const visitor = await Visitor.open(t, `${site.origin}/sessions/${id}`, { key: apiKey, allow: ANYTHING });
  await visitor.sees("A private matter");
  const isUntouched = async () =>
    assert.equal((await api.stub.getSession({ sessionId: id })).title, "A private matter");
  return { visitor, page: visitor.page, path: `/sessions/${id}`, isUntouched };
}

test("a page runs no script and loads no image that is not the console's own", LIMIT, async (t) => {
  const { page } = await prepare(t, keyed);
  const other = `http://127.0.0.1:${(elsewhere.address() as AddressInfo).port}`;

  const refused = await page.evaluate(
    (other) =>
      new Promise<string[]>((resolve) => {
        const seen: string[] = [];
        document.addEventListener("securitypolicyviolation", ({ effectiveDirective }) => {
          if (seen.push(effectiveDirective) === 4) resolve(seen.sort());
        });
        document.body.append(
          Object.assign(document.createElement("script"), { text: "document.title = 1" }),
          Object.assign(document.createElement("script"), { src: other }),
          Object.assign(document.createElement("img"), { src: other }),
        );
        fetch(other).catch(() => {});
      }),
    other,
  );

  assert.deepEqual(refused, ["connect-src", "img-src", "script-src-elem", "script-src-elem"]);
});

for (const [how, site] of Object.entries({ "with keys": keyed, "with no keys": keyless })) {
  // Another port of the same host is the same site to a cookie, so the browser sends the key along.
  for (const host of ["elsewhere.test", "127.0.0.1"]) {
    test(`${how}, a page of ${host} can link to it, and not frame, read or drive it`, LIMIT, async (t) => {
      const { visitor, page, path, isUntouched } = await prepare(t, site);
      const [other, target] = [
        `http://${host}:${(elsewhere.address() as AddressInfo).port}`,
        site.origin + path,
      ];
      await page.goto(other);

      const outcomes = await page.evaluate(async (target) => {
        const loads = (element: HTMLElement) =>
          new Promise((resolve) => {
            element.onload = element.onerror = (event: Event | string) => resolve((event as Event).type);
            document.body.append(element);
          });
        const gets = (address: string, init: RequestInit) =>
          fetch(address, { credentials: "include", ...init }).then(
            () => "read",
            () => "error",
          );
        const body = new URLSearchParams({ title: "Changed" });
        await loads(Object.assign(document.createElement("iframe"), { src: target }));
        return Promise.all([
          loads(Object.assign(document.createElement("script"), { src: target })),
          gets(target, {}),
          gets(target, { mode: "no-cors" }),
          gets(`${target}/title`, { method: "POST", body }),
          gets(`${target}/title`, { method: "POST", body, mode: "no-cors", referrerPolicy: "no-referrer" }),
          gets(`${target}/delete`, { method: "POST", mode: "no-cors" }),
          new Promise((resolve) => {
            const source = new EventSource(target, { withCredentials: true });
            source.onopen = source.onerror = ({ type }) => resolve(type);
          }),
        ]);
      }, target);
      assert.deepEqual(new Set(outcomes), new Set(["error"]));
      assert.deepEqual(
        page.frames().map((frame) => frame.url()),
        [`${other}/`, "chrome-error://chromewebdata/"],
      );

      // With no referrer, the form's origin is "null".
      for (const [action, rel] of [
        [`${target}/delete`, "origin"],
        [`${target}/delete`, "no-referrer"],
        [`${site.origin}/sign-out`, "origin"],
        [`${site.origin}/sign-in`, "origin"],
      ]) {
        await page.goto(other);
        await page.setContent(
          `<meta name="referrer" content="${rel}"><form method="post" action="${action}"><button>Win</button></form>`,
        );
        await visitor.button("Win").click();
        await visitor.sees("Only the console's own pages may send this.");
      }
      await isUntouched();

      await page.goto(other);
      await page.setContent(`<a href="${target}">Look</a>`);
      await visitor.link("Look").click();
      await visitor.sees("A private matter");
    });
  }

  test(`${how}, a name that is rebound to it gets nothing`, LIMIT, async (t) => {
    const { visitor, page, path, isUntouched } = await prepare(t, site);
    await page.goto(site.origin.replace("127.0.0.1", "rebound.test") + path);
    await visitor.sees("This is not the console's name.");
    // To the browser these are the other site's calls to itself, so they have its origin and every right.
    const statuses = await page.evaluate(async (path) => {
      const tries = [
        fetch(path),
        fetch(path, { headers: { accept: "text/event-stream" } }),
        fetch(`${path}/delete`, { method: "POST" }),
      ];
      return (await Promise.all(tries)).map(({ status }) => status);
    }, path);
    assert.deepEqual(statuses, [403, 403, 403]);
    await isUntouched();
  });
}

test("it works under the name that it is given", LIMIT, async (t) => {
  const [tenant, port] = [await keyed.tenant(t), await freePort()];
  const origin = `http://console.test:${port}`;
  await keyed.startConsole(`http://127.0.0.1:${port}`, "--public-url", origin);
  // Chromium notes that one header counts only with HTTPS.
  const visitor = await Visitor.open(t, `${origin}/new`, {
    allow: [/status of 401/, /Cross-Origin-Opener-Policy/],
  });
  await visitor.field("API key").fill(tenant.key);
  await visitor.button("Sign in").click();
  await visitor.field("Message").fill("By name");
  await visitor.button("Send").click();
  await visitor.page.locator(".assistant").getByText("By name").waitFor();
});
