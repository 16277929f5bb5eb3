import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { after, before, test } from "node:test";
import { ErrorReason, RecoveryClient, Rewake, tool, WaitReason } from "rewake";
import { echo, gate } from "./model.js";
import { collect, LIMIT, run, Stack, until } from "./stack.js";

const stack = new Stack();
const path = (name: string) => join(stack.folder, name);
let tls: { ca: string; cert: string; key: string };

before(async () => {
  const make = (args: string) =>
    run("openssl", `req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes ${args}`.split(" "), {
      cwd: stack.folder,
    });
  await make("-subj /CN=authority -keyout ca.key -out ca.pem");
  await make(
    "-subj /CN=rewake -keyout key.pem -out cert.pem -CA ca.pem -CAkey ca.key " +
      "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE",
  );
  const read = (name: string) => readFileSync(path(name), "utf8");
  tls = { ca: read("ca.pem"), cert: read("cert.pem"), key: read("key.pem") };
  await stack.start(`auth.required = true
    agents.pooled = { model = "local/scripted", pools = ["box"], permissions = { work = "allow" } }
    [tls]
    cert_file = '${path("cert.pem")}'
    key_file = '${path("key.pem")}'
    ca_file = '${path("ca.pem")}'
    client_ca_file = '${path("ca.pem")}'`);
}, LIMIT);
after(() => stack.stop());

test("a key, an actor and a certificate get a turn over mutual TLS", LIMIT, async () => {
  stack.model.script(["secure"]);
  const actor = "Zoë 100%";
  const apiKey = await stack.createKey("read", "prompt");
  const session = await new Rewake({ url: stack.url, tls, apiKey, actor }).session();
  assert.equal((await (await session.prompt("hi")).result()).text, "secure");
  assert.equal((await collect(session.events()))[0]?.author?.actor, actor);
  await assert.rejects(session.delete(), { reason: ErrorReason.PERMISSION_DENIED });
});

test("only a key for any tenant names another, and finds its sessions", LIMIT, async () => {
  stack.model.script([{ call: "question", with: { question: "Where?" } }]);
  const connect = async (tenant: string | undefined, ...scopes: string[]) =>
    new Rewake({ url: stack.url, tls, tenant, apiKey: await stack.createKey("read", "prompt", ...scopes) });
  const staff = await connect("Åse & Co", "any-tenant");
  const found = async (filter: Parameters<typeof staff.sessions>[0]) =>
    (await collect(staff.sessions(filter))).map(({ id }) => id).join();
  await staff.session({ id: "first", title: "Rain", agent: "pooled" });
  const second = await staff.session({ id: "second" });
  await second.prompt("Snow?");
  await until(async () => (await found({ waitsFor: WaitReason.REPLY })) === "second");
  const { activeTime } = await second.get();
  for (const filter of [{ search: "rAI" }, { agent: "pooled" }, { activeEndTime: activeTime }])
    assert.equal(await found(filter), "first");
  assert.equal(await found({ activeStartTime: activeTime }), "second");

  assert.deepEqual(await collect((await connect(undefined, "any-tenant")).sessions({ search: "rain" })), []);
  await assert.rejects((await connect("Åse & Co")).session(), { reason: ErrorReason.PERMISSION_DENIED });
});

test("a worker needs the scope work, and no other", LIMIT, async (t) => {
  stack.model.script([{ call: "work", with: {} }], echo);
  const connect = async (...scopes: string[]) =>
    new Rewake({ url: stack.url, tls, apiKey: await stack.createKey(...scopes) });
  const [backend, limited] = [await connect("read", "prompt"), await connect("work")];
  const [ready, renewed] = [gate(), gate()];
  const { renewClaims } = limited.stub;
  t.mock.method(limited.stub, "renewClaims", (...call: Parameters<typeof renewClaims>) =>
    renewClaims(...call).then((response) => (renewed.open(), response)),
  );
  const tools = { work: tool("Works.", { type: "object" }, () => renewed.opened.then(() => "done")) };
  await assert.rejects(backend.worker("box", { tools }).run(), { reason: ErrorReason.PERMISSION_DENIED });
  await assert.rejects(limited.session(), { reason: ErrorReason.PERMISSION_DENIED });

  const worker = limited.worker("box", { tools, onReady: ready.open });
  t.after(() => worker.stop());
  await Promise.race([worker.run(), ready.opened]);
  assert.equal(await (await backend.session({ agent: "pooled" })).ask("hi"), "done");
});

test("Recovery is found by its variable, and needs an operator's key", LIMIT, async (t) => {
  const variables = {
    REWAKE_RECOVERY_URL: stack.recoveryUrl,
    REWAKE_URL: stack.url,
    REWAKE_TENANT: "another",
    REWAKE_API_KEY: await stack.createKey("operator"),
  };
  const apiKey = await stack.createKey("manage");
  Object.assign(process.env, variables);
  t.after(() => Object.keys(variables).forEach((name) => (process.env[name] = "")));
  assert.deepEqual((await new RecoveryClient({ tls }).status()).webhooks, []);
  await assert.rejects(new RecoveryClient({ tls, apiKey }).status(), {
    reason: ErrorReason.PERMISSION_DENIED,
  });
});

test("a missing key and an untrusted certificate fail without retries", LIMIT, async () => {
  const patient = { url: stack.url, connectTimeoutMs: Infinity };
  await assert.rejects(new Rewake({ ...patient, tls }).session(), { reason: ErrorReason.UNAUTHENTICATED });
  await assert.rejects(new Rewake(patient).session(), { name: "CallError", message: /certificate/ });
  assert.throws(() => new Rewake({ url: "http://127.0.0.1:7400", tls }), /tls needs/);
});
