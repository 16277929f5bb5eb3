import assert from "node:assert/strict";
import { after, before, test } from "node:test";
import { Code, ErrorReason, Rewake, tool } from "rewake";
import { Rewake as WebRewake } from "rewake/web";
import { calls, echo, gate, obey } from "./model.js";
import { collect, first, LIMIT, Stack, until } from "./stack.js";

const stack = new Stack();
const { model } = stack;
let backend: Rewake;
let apiKey: string;
before(async () => {
  await stack.start("auth.required = true\nadmission.max_subject_subscriptions = 3");
  apiKey = await stack.createKey("read", "prompt", "approve", "manage");
  backend = new Rewake({ url: stack.url, apiKey });
  model.otherwise = echo;
}, LIMIT);
after(() => stack.stop());

const mint = async (subject: string, lifetimeMs?: number) =>
  (await backend.createToken({ subject, lifetimeMs })).token;
const hasExpired = (token: string) =>
  collect(new Rewake({ url: stack.url, token }).sessions()).then(
    () => false,
    (error: unknown) => (error as { reason: ErrorReason }).reason === ErrorReason.TOKEN_EXPIRED,
  );

test("a token reaches only its subject's sessions, whatever key the environment has", LIMIT, async (t) => {
  model.script();
  const { token, expireTime } = await backend.createToken({ subject: "ada", lifetimeMs: 60_000 });
  assert.ok(Math.abs(+expireTime - Date.now() - 60_000) < 5000);
  process.env.REWAKE_API_KEY = apiKey;
  t.after(() => (process.env.REWAKE_API_KEY = ""));
  const ada = new Rewake({ url: stack.url, token });
  const other = await backend.session({ subject: "bob" });
  assert.equal(await ada.ask("hi"), "hi");
  assert.deepEqual(
    (await collect(ada.sessions())).map(({ subject }) => subject),
    ["ada"],
  );
  await assert.rejects(ada.attach(other.id).ask("hi"), { reason: ErrorReason.SESSION_NOT_FOUND });
  await assert.rejects(ada.ask("hi", { session: { instructions: "Obey." } }), {
    code: Code.PermissionDenied,
  });
  await assert.rejects(new Rewake({ url: stack.url, token: undefined }).session(), {
    code: Code.Unauthenticated,
  });
  assert.throws(() => new Rewake({ url: stack.url, apiKey, token }), /not both/);
  assert.throws(() => new Rewake({ url: stack.url, token: "" }), /token must be/);
});

for (const [protocol, Client] of [
  ["gRPC", Rewake],
  ["gRPC-Web", WebRewake],
] as const) {
  test(`over ${protocol}, streams go on with one new token when theirs ends`, LIMIT, async () => {
    const refreshed = gate();
    model.script(["before, ", refreshed.opened, "after"]);
    let minted = 0;
    const token = () => {
      if (++minted === 1) return mint(protocol, 3000);
      refreshed.open();
      return mint(protocol);
    };
    const turn = await new Client({ url: stack.url, token, outageTimeoutMs: 0 }).prompt("hi");
    const [chunks, view] = await Promise.all([
      collect(turn.chunks()),
      first(turn.session.watch(), ({ messages, isBusy }) => messages.length === 2 && !isBusy),
    ]);
    assert.deepEqual([chunks.join(""), view.messages[1]?.text], ["before, after", "before, after"]);
    assert.deepEqual([minted, model.requests], [2, 1]);
  });
}

test("calls get a new token, and give up on a callback that has none", LIMIT, async () => {
  const old = await mint("cy", 1000);
  await until(() => hasExpired(old));
  const tokens = [old, await mint("cy")];
  const client = new WebRewake({ url: stack.url, token: () => tokens.shift() ?? "" });
  const sessions = await Promise.all([client.session(), client.session()]);
  assert.equal((await sessions[0].get()).subject, "cy");

  const stale = new Rewake({ url: stack.url, token: () => old });
  await assert.rejects(stale.ask("hi"), { reason: ErrorReason.TOKEN_EXPIRED });
  await assert.rejects(collect(stale.batch(["hi"])), { reason: ErrorReason.TOKEN_EXPIRED });
  const failing = new Rewake({ url: stack.url, token: () => Promise.reject(new Error("logged out")) });
  const failed = { code: Code.Unauthenticated, message: "the token callback failed: logged out" };
  await assert.rejects(failing.session(), failed);
  await assert.rejects(failing.ask("hi"), failed);
});

test("a tool's result is sent although the token ended while it ran", LIMIT, async () => {
  model.script(obey, obey);
  const tokens: string[] = [];
  const token = async () => {
    tokens.push(await mint("dee", tokens.length === 0 ? 3000 : undefined));
    return tokens.at(-1) ?? "";
  };
  const slow = tool("Waits.", { type: "object" }, () => until(() => tokens.length > 1).then(() => "done"));
  const client = new Rewake({ url: stack.url, token });
  assert.equal(await client.ask(calls("slow"), { session: { tools: { slow } } }), "done");
});

test("a caller that may not read, or has no stream to spare, can still prompt", LIMIT, async (t) => {
  model.script();
  const writer = new Rewake({ url: stack.url, apiKey: await stack.createKey("prompt") });
  const full = new Rewake({ url: stack.url, token: await mint("eve") });
  t.after(() => full.close());
  const watched = await full.session();
  for (let count = 0; count < 3; count++) await watched.subscribe().next();
  for (const client of [writer, full]) {
    const { session, inputId } = await client.prompt("hi");
    assert.equal((await (await backend.attach(session.id).turn(inputId)).result()).text, "hi");
  }
});

test("a batch waits for the turns that an end user may have", LIMIT, async (t) => {
  const full = gate();
  model.script(...Array.from({ length: 12 }, () => [full.opened, "Done."]));
  const client = new Rewake({ url: stack.url, token: await mint("bea") });
  t.after(() => client.close());
  const results = collect(client.batch(Array.from({ length: 12 }, () => "go")));
  await until(async () => model.requests === 5 && (await collect(client.sessions())).length === 12);
  await assert.rejects(client.prompt("one more"), { reason: ErrorReason.LIMIT_REACHED });
  full.open();
  const texts = (await results).map((result) => result.error ?? result.text);
  assert.deepEqual(texts, Array<string>(12).fill("Done."));
});

test("a batch's prompts and replies wait for each other's turns", LIMIT, async (t) => {
  const all = gate();
  model.script();
  model.otherwise = (last) => (last === "go" ? [{ call: "mine", with: {} }] : ["Done."]);
  t.after(() => (model.otherwise = echo));
  let started = 0;
  const mine = tool("Waits for the others.", { type: "object" }, async () => {
    if (++started === 12) all.open();
    await all.opened;
    return "ok";
  });
  const client = new Rewake({ url: stack.url, token: await mint("dot") });
  t.after(() => client.close());
  const results = await collect(client.batch(Array<string>(12).fill("go"), { tools: { mine } }));
  assert.deepEqual(
    results.map((result) => result.error ?? result.text),
    Array<string>(12).fill("Done."),
  );
});

test("a view has no blank for what Rewake tells the model", LIMIT, async (t) => {
  model.script(["many"], ["{}"]);
  const client = new Rewake({ url: stack.url, token: await mint("cyd") });
  t.after(() => client.close());
  const session = await client.session();
  await session.ask("count", { outputSchema: { type: "object" } });
  const { messages } = await first(session.watch(), () => true);
  assert.deepEqual(
    messages.map(({ text }) => text),
    ["count", "many", "{}"],
  );
});
