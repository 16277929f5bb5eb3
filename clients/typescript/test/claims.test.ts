import assert from "node:assert/strict";
import { once } from "node:events";
import { after, before, test } from "node:test";
import { Code, ConnectError } from "@connectrpc/connect";
import { ErrorReason, RequestState, Rewake, type Session, tool, type ToolContext } from "rewake";
import { Rewake as WebRewake } from "rewake/web";
import { calls, gate, obey } from "./model.js";
import { startPeer } from "./peers.js";
import { collect, LIMIT, Stack, until } from "./stack.js";

const stack = new Stack();
const ANY = { type: "object" };
const work = tool("Works.", ANY, () => "done here");
let rewake: Rewake;
before(async () => {
  stack.model.otherwise = obey;
  await stack.start(`recovery.claim_lease = "5s"
    recovery.interval = "200ms"
    agents.hasty = { model = "local/scripted", request_timeout = "5s" }`);
  rewake = new Rewake({ url: stack.url });
}, LIMIT);
after(() => stack.stop());

/** Starts a turn that only a peer reads. Its input has the session's id. */
async function unreadTurn(name: string, prompt = calls(name), resume = true) {
  const session = await rewake.session({ tools: { [name]: work } });
  await session.prompt(prompt, { inputId: session.id, resume });
  return session;
}

test("two processes that serve one batch run each call once", LIMIT, async () => {
  const batch = Array.from({ length: 20 }, () => unreadTurn("work", calls("work", "work"), false));
  const sessions = await Promise.all(batch);
  const ids = sessions.map(({ id }) => id);
  const peers = await Promise.all([
    startPeer(stack, "sessions", ...ids),
    startPeer(stack, "sessions", ...ids),
  ]);
  await Promise.all(sessions.map((session) => session.resume()));
  for (const { exit } of peers) assert.deepEqual(await exit, [0, null]);
  const runs = peers.flatMap(({ runs }) => runs());
  assert.deepEqual([runs.length, new Set(runs).size], [40, 40]);
});

/** Has a peer begin a call, and kills it once this process is reading the turn too. */
async function killPeerIn(name: string) {
  const { id } = await unreadTurn(name);
  const peer = await startPeer(stack, "sessions", id);
  await until(() => peer.runs().length === 1);
  const runs: string[] = [];
  const here = tool("Works.", ANY, (_, { callId }) => (runs.push(callId), "done here"), { idempotent: true });
  let answer = "";
  for await (const { text, requests } of await rewake.attach(id, { tools: { [name]: here } }).turn(id)) {
    if (requests[0]?.claimed) peer.child.kill("SIGKILL");
    answer = text;
  }
  return { id, answer, runs, peerRuns: peer.runs() };
}

test("a killed process's call is not run again, and its outcome is unknown", LIMIT, async () => {
  const { id, answer, runs } = await killPeerIn("hold");
  assert.match(answer, /unknown/);
  assert.deepEqual(runs, []);
  assert.equal((await collect(rewake.requests({ sessionId: id, state: RequestState.LAPSED }))).length, 1);
});

test("a killed process's idempotent call is run again, with the same id", LIMIT, async () => {
  const { answer, runs, peerRuns } = await killPeerIn("again");
  assert.deepEqual([answer, runs], ["done here", peerRuns]);
});

test("lost acknowledgements of a claim and of a reply cost nothing", LIMIT, async (t) => {
  const client = new Rewake({ url: stack.url, outageTimeoutMs: 0 });
  for (const method of ["claimCall", "reply"] as const) {
    const send = client.stub[method];
    const lossy = async (request: { claimId?: string }) => {
      await send(request);
      throw new ConnectError("lost", Code.Unavailable);
    };
    t.mock.method(client.stub, method, lossy, { times: 1 });
  }
  let runs = 0;
  const session = await client.session({ tools: { count: tool("Counts.", ANY, () => ++runs) } });
  assert.equal(await session.ask(calls("count")), "1");
  assert.equal((await collect(session.events())).filter(({ kind }) => kind.case === "callClaimed").length, 1);
});

for (const [protocol, Client] of [
  ["gRPC", Rewake],
  ["gRPC-Web", WebRewake],
] as const) {
  test(
    `over ${protocol}, a step's calls run at once, unread and past their lease, on one heartbeat`,
    LIMIT,
    async (t) => {
      const client = new Client({ url: stack.url });
      const renewals = t.mock.method(client.stub, "renewClaims");
      const released = gate();
      const signals: AbortSignal[] = [];
      const hold = tool(
        "Holds.",
        ANY,
        (_, { signal }) => (signals.push(signal), released.opened.then(() => "done")),
      );
      const session = await client.session({ tools: { hold } });
      const turn = await session.prompt(calls("hold", "hold", "hold"));
      for await (const { requests } of turn) if (requests.length > 0) break;
      await until(() => signals.length === 3);
      const [since, earlier] = [performance.now(), renewals.mock.callCount()];
      await until(() => performance.now() - since > 5500 && renewals.mock.callCount() > earlier);
      const sizes = renewals.mock.calls.slice(earlier).map(({ arguments: [{ claims }] }) => claims?.length);
      assert.deepEqual(new Set(sizes), new Set([3]));
      released.open();
      await client.stub.wait({ sessionId: session.id });
      assert.equal((await turn.result()).text, "done\ndone\ndone");
      assert.ok(signals.every(({ aborted }) => !aborted));
    },
  );
}

const STOPS: [string, string, (session: Session) => unknown][] = [
  ["an interrupt", "default", (session) => session.interrupt()],
  ["a timeout", "hasty", () => undefined],
  ["deletion", "default", (session) => session.delete()],
];
for (const [cause, agent, stop] of STOPS) {
  test(`${cause} cancels a function whose turn nobody reads any more`, LIMIT, async () => {
    let seen: AbortSignal | undefined;
    const hold = tool("Holds.", ANY, (_, { signal }) => once((seen = signal), "abort"));
    const session = await rewake.session({ agent, tools: { hold } });
    for await (const { requests } of await session.prompt(calls("hold"))) if (requests[0]?.claimed) break;
    await until(() => seen !== undefined);
    await stop(session);
    await until(() => seen?.aborted === true);
  });
}

test("a function is told whose call it runs", LIMIT, async () => {
  let seen: ToolContext | undefined;
  const look = tool("Looks.", ANY, (_, call) => void (seen = call));
  const session = await rewake.session({ subject: "ada", context: { plan: "gold" }, tools: { look } });
  const trace = "4bf92f3577b34da6a3ce929d0e0e4736";
  const { inputId } = await rewake.stub.prompt(
    { sessionId: session.id, prompt: { text: calls("look") } },
    { headers: { traceparent: `00-${trace}-00f067aa0ba902b7-01` } },
  );
  await (await session.turn(inputId)).result();
  const [request] = await collect(rewake.requests({ sessionId: session.id, state: RequestState.ANSWERED }));
  assert.deepEqual(
    [seen?.sessionId, seen?.subject, seen?.context, seen?.callId, seen?.traceparent.split("-")[1]],
    [session.id, "ada", { plan: "gold" }, request?.callId, trace],
  );
});

test("a call can be answered by hand, unless it is claimed", LIMIT, async () => {
  const released = gate();
  const hold = tool("Holds.", ANY, () => released.opened.then(() => "done"));
  const { id } = await rewake.session({ tools: { hold, work } });
  const turn = await rewake.attach(id, { tools: { hold } }).prompt(calls("hold", "work"));
  for await (const { requests } of turn) {
    const [claimed, unclaimed] = ["hold", "work"].map((name) => requests.find(({ tool }) => tool === name));
    if (!claimed?.claimed || !unclaimed) continue;
    await assert.rejects(rewake.reply(claimed, { output: "mine" }), { reason: ErrorReason.CALL_CLAIMED });
    await rewake.reply(unclaimed, { output: "by hand" });
    break;
  }
  released.open();
  assert.equal((await turn.result()).text, "done\nby hand");
});

test("a result or an error too large for a message is cut", LIMIT, async () => {
  const huge = `start \ud83c ${"🌍".repeat(13_000_000)}`;
  const tools = {
    long: tool("Rambles.", ANY, () => huge),
    fail: tool("Fails.", ANY, () => Promise.reject(new Error(huge))),
  };
  const answer = await (await rewake.session({ tools })).ask(calls("long", "fail"));
  assert.equal(answer.match(/start \ufffd 🌍/g)?.length, 2);
});
