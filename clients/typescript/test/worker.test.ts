import assert from "node:assert/strict";
import { once } from "node:events";
import { after, before, test, type TestContext } from "node:test";
import { Code } from "@connectrpc/connect";
import { ErrorReason, Outcome, RequestKind, Rewake, tool, type WorkerOptions } from "rewake";
import { calls, gate, obey } from "./model.js";
import { startPeer } from "./peers.js";
import { freePort, LIMIT, Stack, until } from "./stack.js";

const stack = new Stack();
const ANY = { type: "object" };
const says = (answer: string) => tool("Says.", ANY, () => answer);
/** Each has an agent of the same name, so that no test sees another's tools. */
const POOLS = ["box", "limit", "versions", "drain", "kill", "outage", "silence", "cancel", "later"];
let rewake: Rewake;
before(async () => {
  stack.model.otherwise = obey;
  const agents = POOLS.map(
    (name) =>
      `agents.${name} = { model = "local/scripted", pools = ["${name}"], permissions = { "*" = "allow" } }`,
  );
  // A claim must outlast a restart of Admission on a busy machine.
  await stack.start(`recovery.claim_lease = "8s"
    recovery.interval = "200ms"
    admission.heartbeat_interval = "1s"
    agents.asks = { model = "local/scripted", pools = ["asks"], tools = ["refund"] }
    ${agents.join("\n")}`);
  rewake = new Rewake({ url: stack.url });
}, LIMIT);
after(() => stack.stop());

async function startWorker(t: TestContext, pool: string, options: WorkerOptions, client = rewake) {
  const ready = gate();
  const worker = client.worker(pool, {
    ...options,
    onReady: (joined) => {
      options.onReady?.(joined);
      ready.open();
    },
  });
  t.after(() => worker.stop());
  await Promise.race([worker.run(), ready.opened]);
  return worker;
}

/** A tool whose calls return when they are released. */
function holder(t: TestContext) {
  const { open: release, opened } = gate();
  const count = { running: 0, most: 0 };
  t.after(release);
  const hold = tool("Holds.", ANY, async () => {
    count.most = Math.max(count.most, ++count.running);
    await opened;
    count.running--;
    return "held";
  });
  return { hold, count, release };
}

const prompt = async (agent: string, ...names: string[]) =>
  (await rewake.session({ agent })).prompt(calls(...names));

async function workers(pool: string) {
  const { agents } = await rewake.stub.listAgents({});
  return agents.find(({ name }) => name === pool)?.pools[0]?.workers;
}

test("the example serves a turn that nobody reads", LIMIT, async () => {
  const example = stack.node(["build/examples/worker.js"]);
  await until(async () => (await workers("box")) === 1);
  const session = await rewake.session({ agent: "box", subject: "ada" });
  await session.prompt(JSON.stringify([{ call: "remind", with: { text: "tea\u001b[2J", seconds: 0 } }]));
  const { outcome } = await rewake.stub.wait({ sessionId: session.id });
  example.child.kill("SIGINT");
  assert.deepEqual([outcome, (await example).stdout], [Outcome.ANSWERED, "ada: tea [2J\n"]);
});

test("a pool's tool asks first, and its function is told whose call it runs", LIMIT, async (t) => {
  const look = tool("Looks.", ANY, (_, { sessionId, subject, context, callId, traceparent }) =>
    [sessionId, subject, context.plan, callId, /^00-\w{32}-/.test(traceparent)].join(),
  );
  await startWorker(t, "asks", { tools: { look } });
  const asked: string[] = [];
  const session = await rewake.session({
    agent: "asks",
    subject: "ada",
    context: { plan: "gold" },
    onApproval: ({ request }) => (asked.push(request.callId), { approve: true }),
  });
  assert.equal(await session.ask(calls("look")), `${session.id},ada,gold,${asked.join()},true`);
});

test("a call waits for a worker, and a reader shows it without running it", LIMIT, async (t) => {
  await (await startWorker(t, "later", { tools: { work: says("early") } })).stop();
  const { id } = await rewake.session({ agent: "later" });
  const session = rewake.attach(id, { tools: { work: says("the reader") } });
  await session.prompt(calls("work"));
  const states = new Set<string>();
  for await (const { requests, messages } of session.watch()) {
    const [request] = requests;
    if (request && states.size === 0) await startWorker(t, "later", { tools: { work: says("late") } });
    if (request) states.add(`${RequestKind[request.kind]} ${request.pool} ${String(request.claimed)}`);
    const result = messages[1]?.toolCalls[0]?.result;
    if (!result) continue;
    assert.deepEqual([result.output, requests], ["late", []]);
    break;
  }
  assert.deepEqual([...states], ["POOL_TOOL later false", "POOL_TOOL later true"]);
});

test("a worker runs no more calls at once than its limit", LIMIT, async (t) => {
  const { hold, count, release } = holder(t);
  const client = new Rewake({ url: stack.url });
  const renewals = t.mock.method(client.stub, "renewClaims");
  await startWorker(t, "limit", { tools: { hold }, maxCalls: 2 }, client);
  const turn = await prompt("limit", ...Array<string>(7).fill("hold"));
  await until(() => count.running >= 2 && renewals.mock.callCount() > 0);
  release();
  assert.deepEqual([(await turn.result()).text.match(/held/g)?.length, count.most], [7, 2]);
});

test("with two versions in a pool, a call goes to the one that has its tool", LIMIT, async (t) => {
  await startWorker(t, "versions", { tools: { old: says("one"), both: says("either") } });
  await startWorker(t, "versions", { tools: { new: says("two"), both: says("either") } });
  const turn = await prompt("versions", "old", "new", "both", "new", "old");
  assert.equal((await turn.result()).text, "one\ntwo\neither\ntwo\none");
});

test("on SIGTERM a worker finishes its calls, takes no more and exits with 0", LIMIT, async (t) => {
  const peer = await startPeer(stack, "pool", "drain");
  const first = await prompt("drain", "hold");
  await until(() => peer.runs().length === 1);
  peer.child.kill("SIGTERM");
  await until(async () => (await workers("drain")) === 0);
  peer.child.kill("SIGTERM");
  const second = await prompt("drain", "hold");
  for await (const { requests } of second) if (requests.length > 0) break;
  peer.child.kill("SIGUSR2");
  assert.deepEqual([await peer.exit, peer.runs().length], [[0, null], 1]);
  await startWorker(t, "drain", { tools: { hold: says("done here") } });
  assert.deepEqual(
    [(await first.result()).text, (await second.result()).text],
    ["done by a peer", "done here"],
  );
});

test("of a killed worker's calls, only the idempotent one runs again", LIMIT, async (t) => {
  const peer = await startPeer(stack, "pool", "kill");
  const turn = await prompt("kill", "hold", "again");
  await until(() => peer.runs().length === 2);
  peer.child.kill("SIGKILL");
  const runs: string[] = [];
  const here = tool("Works.", ANY, (_, { request }) => (runs.push(request.tool), "done here"));
  await startWorker(t, "kill", { tools: { hold: here, again: here } });
  assert.match((await turn.result()).text, /unknown.*\ndone here$/s);
  assert.deepEqual(runs, ["again"]);
});

test("an interrupt cancels a worker's function and frees its slot", LIMIT, async (t) => {
  const started = gate();
  const hold = tool("Holds.", ANY, (_, { signal }) => (started.open(), once(signal, "abort")));
  await startWorker(t, "cancel", { tools: { hold, work: says("next") }, maxCalls: 1 });
  const session = await rewake.session({ agent: "cancel" });
  await session.prompt(calls("hold"));
  await started.opened;
  await session.interrupt();
  assert.equal((await (await prompt("cancel", "work")).result()).text, "next");
});

test("a worker that is refused says why, and one that no agent lists is warned", LIMIT, async (t) => {
  const tools = { work: says("") };
  await assert.rejects(rewake.worker("asks", { tools: { refund: says("") } }).run(), {
    name: "CallError",
    reason: ErrorReason.TOOL_NAME_CLASH,
    message: /refund/,
  });
  await assert.rejects(rewake.worker("no spaces", { tools }).run(), { code: Code.InvalidArgument });
  await assert.rejects(rewake.worker("box", { tools: {} }).run(), { code: Code.InvalidArgument });
  assert.throws(() => rewake.worker("box", { tools, maxCalls: 0 }), /maxCalls must be/);
  assert.throws(() => rewake.worker("box", { tools: [tools.work] as never }), /tools must be an object/);
  const nowhere = new Rewake({ url: `http://127.0.0.1:${await freePort()}`, connectTimeoutMs: 100 });
  await assert.rejects(nowhere.worker("box", { tools }).run(), { code: Code.Unavailable });
  const warnings: string[] = [];
  await startWorker(t, "bxo", { tools, onWarning: (message) => warnings.push(message) });
  assert.deepEqual(warnings, ['no agent lists the pool "bxo": check its name']);
});

test("a worker leaves a silent stream for a new one", LIMIT, async (t) => {
  const warnings: string[] = [];
  const onWarning = (message: string) => {
    warnings.push(message);
    stack.signal("admission", "SIGCONT");
  };
  await startWorker(t, "silence", { tools: { work: says("awake") }, onWarning });
  t.after(() => stack.signal("admission", "SIGCONT"));
  stack.signal("admission", "SIGSTOP");
  assert.equal((await (await prompt("silence", "work")).result()).text, "awake");
  assert.match(warnings.join(), /silent for 2000 ms/);
});

test("a worker's calls and its limit outlast Admission", LIMIT, async (t) => {
  const { hold, count, release } = holder(t);
  const client = new Rewake({ url: stack.url, outageTimeoutMs: 0 });
  const renewals = t.mock.method(client.stub, "renewClaims");
  let joins = 0;
  const options = { tools: { hold }, maxCalls: 2, onReady: () => joins++, onWarning: () => undefined };
  await startWorker(t, "outage", options, client);
  const turn = await prompt("outage", "hold", "hold", "hold", "hold");
  await until(() => count.running === 2);
  await stack.kill("admission");
  await stack.launch("admission");
  await until(() => joins > 1);
  const renewed = renewals.mock.callCount();
  await until(() => renewals.mock.callCount() > renewed);
  release();
  assert.deepEqual([(await turn.result()).text, count.most], ["held\nheld\nheld\nheld", 2]);
});
