import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { after, before, test } from "node:test";
import { ErrorReason, Rewake } from "rewake";
import { collect, LIMIT, run, Stack } from "./stack.js";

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

test("a missing key and an untrusted certificate fail without retries", LIMIT, async () => {
  const patient = { url: stack.url, connectTimeoutMs: Infinity };
  await assert.rejects(new Rewake({ ...patient, tls }).session(), { reason: ErrorReason.UNAUTHENTICATED });
  await assert.rejects(new Rewake(patient).session(), { name: "CallError", message: /certificate/ });
  assert.throws(() => new Rewake({ url: "http://127.0.0.1:7400", tls }), /tls needs/);
});
