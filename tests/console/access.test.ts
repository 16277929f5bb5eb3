// Signing in, and what each key is offered.
import assert from "node:assert/strict";
import { request } from "node:http";
import { test } from "node:test";
import { calls, cookieName, LIMIT, obey, type Scope, serve, until, Visitor } from "./site.js";

const site = serve();
const UNAUTHORIZED = /status of 401/;

async function signIn(visitor: Visitor, key: string): Promise<void> {
  await visitor.field("API key").fill(key);
  await visitor.button("Sign in").click();
}

const sections = ({ page }: Visitor) =>
  page.getByRole("navigation", { name: "Sections" }).getByRole("link").allTextContents();

test("signing in leads to the page that was asked for, and signing out ends it", LIMIT, async (t) => {
  const tenant = await site.tenant(t);
  await (await tenant.api.session({ id: "chat" })).ask("A private matter");
  const visitor = await Visitor.open(t, `${site.origin}/sessions?q=private`, { allow: [UNAUTHORIZED] });
  const { page } = visitor;
  assert.deepEqual(await visitor.flaws(), []);
  await visitor.picture("sign-in");
  for (const [wrong, answer] of [
    ["a; b", "That is not an API key"],
    [`rwk_${"0".repeat(40)}`, "Rewake does not know that key"],
    [(await tenant.api.createToken({ subject: "ada" })).token, /not an API key|no end user's token/],
  ] as const) {
    await signIn(visitor, wrong);
    await visitor.sees(answer);
    assert.deepEqual(await page.context().cookies(), []);
  }
  await signIn(visitor, ` ${tenant.key} `);
  await visitor.sees("A private matter");
  assert.equal(visitor.address, "/sessions?q=private");

  const readable = await page.evaluate(async () => {
    const again = await fetch(location.href);
    return JSON.stringify([
      document.cookie,
      localStorage,
      sessionStorage,
      [...again.headers],
      await again.text(),
    ]);
  });
  assert.ok(readable.includes("A private matter") && !readable.includes(tenant.key));
  const [cookie] = await page.context().cookies();
  assert.deepEqual([cookie?.value, cookie?.httpOnly, cookie?.sameSite], [tenant.key, true, "Lax"]);

  await visitor.button("Sign out").click();
  await visitor.sees("Sign in to Rewake");
  assert.deepEqual(await page.context().cookies(), []);
  await page.goBack();
  await visitor.sees("Sign in to Rewake");
  assert.ok(!(await page.content()).includes("A private matter"));
});

test("signing in on loopback leads to a name whose cookie other servers do not get", LIMIT, async (t) => {
  const { key } = await site.tenant(t);
  const own = site.origin.replace("127.0.0.1", "rewake.localhost");
  const allow = [UNAUTHORIZED, /^request to http:\/\/rewake\.localhost:/];
  const visitor = await Visitor.open(t, `${site.origin}/inbox`, { allow });
  await visitor.sees("would also send the key to each other server");
  await visitor.link(own).click();
  await visitor.page.waitForURL(`${own}/inbox`);
  assert.equal(await visitor.link(own).count(), 0);
  await signIn(visitor, key);
  await visitor.sees("Nothing waits for you");
  const cookies = await visitor.page.context().cookies();
  assert.deepEqual(
    cookies.map(({ name, domain }) => [name, domain]),
    [[cookieName(own), "rewake.localhost"]],
  );
});

test("only a prompt may be large, from a key that may prompt, and four at a time", LIMIT, async (t) => {
  const tenant = await site.tenant(t);
  await tenant.api.session({ id: "chat" });
  const LARGE = 2 ** 20 + 1;
  /** Sends the start of a form of this length. `status` is set once it is answered. */
  const post = (action: string, length: number, key = tenant.key) => {
    const cookie = `${cookieName(site.origin)}=${key}`;
    const headers = { cookie, origin: site.origin, accept: "application/json", "content-length": length };
    const sending = request(`${site.origin}/sessions/chat/${action}`, {
      method: "POST",
      headers,
      agent: false,
    });
    const form = {
      status: undefined as number | undefined,
      finish: () => (sending.end("x".repeat(length - "text=".length)), form),
      answer: async () => (await until(() => form.status !== undefined), form.status),
    };
    sending.on("response", (response) => (form.status = response.resume().statusCode));
    sending.on("error", () => undefined).write("text=");
    t.after(() => sending.destroy());
    return form;
  };
  assert.equal(await post("title", LARGE).finish().answer(), 413);
  assert.equal(await post("prompt", LARGE, await site.key(tenant.name, ["read"])).answer(), 403);

  const uploads = Array.from({ length: 5 }, () => post("prompt", LARGE));
  await until(() => uploads.some(({ status }) => status === 429));
  assert.equal(await post("prompt", 10).finish().answer(), 200);
  const held = uploads.filter(({ status }) => status === undefined);
  assert.equal(held.length, 4);
  assert.equal(await held[0]?.finish().answer(), 200);
  assert.equal(await post("prompt", LARGE).finish().answer(), 200);
});

test("signing in leads to no other site", LIMIT, async (t) => {
  const { key } = await site.tenant(t);
  for (const then of [
    "//elsewhere.test",
    "/\\elsewhere.test",
    "/\t/elsewhere.test",
    "http://elsewhere.test",
    "é",
  ]) {
    const body = new URLSearchParams({ key, then });
    const headers = { origin: site.origin };
    const response = await fetch(`${site.origin}/sign-in`, {
      method: "POST",
      body,
      headers,
      redirect: "manual",
    });
    assert.equal(response.headers.get("location"), "/", then);
  }
});

test("a key that is revoked ends the updates and the actions of a page that is open", LIMIT, async (t) => {
  const tenant = await site.tenant(t);
  await tenant.api.session({ id: "chat" });
  const visitor = await tenant.visit("/sessions/chat", { allow: [UNAUTHORIZED] });
  await visitor.field("Message").fill("Half a thought");
  const { id } = JSON.parse(await site.rewake(["keys", "list", "--json", "--tenant", tenant.name])) as {
    id: string;
  };
  await site.rewake(["keys", "revoke", id]);
  await visitor.sees("This page is no longer current");
  await visitor.button("Send").click();
  await visitor.page.locator("#composer").getByRole("alert").waitFor();
  assert.equal(await visitor.field("Message").inputValue(), "Half a thought");
  await visitor.page.reload();
  await visitor.sees("no longer works");
});

test("what a key may not do is not offered, and is refused if it is sent anyway", LIMIT, async (t) => {
  const tenant = await site.tenant(t);
  site.model.otherwise = obey;
  const session = await tenant.api.session({ id: "chat" });
  await session.prompt(calls("refund"));
  await tenant.api.putAgent("own", 'model = "local/scripted"');
  await tenant.api.putSchedule("daily", { cron: "0 8 1 1 *", text: "Hello" });

  const reader = await tenant.visit("/inbox", { scopes: ["read"], allow: [/status of 403/] });
  await reader.sees("Needs approval");
  assert.deepEqual(await sections(reader), ["Overview", "Conversations", "Inbox", "Agents", "Schedules"]);
  const addresses = new Set(["/"]);
  for (const address of addresses) {
    assert.equal((await reader.page.goto(address))?.status(), 200, address);
    assert.equal(await reader.page.locator("main form[method=post]").count(), 0, address);
    const paths = await reader.page.evaluate(() => [...document.links].map((link) => link.pathname));
    for (const path of paths) addresses.add(path);
  }
  for (const reached of ["/sessions/chat/details", "/agents/own", "/schedules/daily"])
    assert.ok(addresses.has(reached), reached);

  const status = await reader.page.evaluate(
    async () => (await fetch("/sessions/chat/delete", { method: "POST" })).status,
  );
  assert.equal(status, 403);
  assert.equal((await reader.page.goto("/quarantine"))?.status(), 403);
  await reader.sees("operator");
});

test("a key starts on the first page that it may see", LIMIT, async (t) => {
  const starts: [Scope, string, string[]][] = [
    ["operator", "/webhooks", ["Webhooks", "Quarantine"]],
    ["manage", "/spending", ["Spending"]],
  ];
  for (const [scope, address, offered] of starts) {
    const visitor = await Visitor.open(t, site.origin, { allow: [UNAUTHORIZED] });
    await signIn(visitor, await site.key("acme", [scope]));
    await visitor.button("Sign out").waitFor();
    assert.deepEqual([visitor.address, await sections(visitor)], [address, offered]);
  }
});

test(
  "only a key with any-tenant reaches another tenant, and each link and form keeps to it",
  LIMIT,
  async (t) => {
    const [own, other] = [await site.tenant(t), await site.tenant(t, "a&b <é>")];
    await (await other.api.session({ id: "chat" })).ask("Theirs");
    const query = `?${new URLSearchParams({ tenant: other.name }).toString()}`;

    const operator = await own.visit(`/sessions/chat${query}`, { allow: [/status of 403/] });
    await operator.sees("any-tenant");
    assert.ok(!(await operator.page.content()).includes("Theirs"));
    await operator.link("Go to the start").click();
    await operator.button("Sign out").waitFor();
    assert.ok(!(await sections(operator)).includes("Tenants"));

    const staff = await own.visit("/tenants", {
      scopes: ["read", "prompt", "approve", "manage", "any-tenant"],
    });
    await staff.link(other.name).click();
    await staff.page.waitForURL(`/${query}`);
    for (const path of ["/", "/sessions", "/inbox", "/agents", "/schedules", "/spending", "/sessions/chat"]) {
      await staff.page.goto(path + query);
      const strays = await staff.page.evaluate((tenant) => {
        const keeps = (address: string) =>
          new URL(address, location.href).searchParams.get("tenant") === tenant;
        const forms = [...document.querySelectorAll<HTMLFormElement>("main form")].filter((form) =>
          form.matches("[method=post]")
            ? !keeps(form.getAttribute("action") ?? "")
            : new FormData(form).get("tenant") !== tenant,
        );
        return [...[...document.links].filter((link) => !keeps(link.href)), ...forms].map(
          (it) => it.outerHTML,
        );
      }, other.name);
      assert.deepEqual(strays, [], path);
    }
    await staff.field("Message").fill("From the staff");
    await staff.button("Send").click();
    await staff.page.locator(".assistant").getByText("From the staff").waitFor();
  },
);
