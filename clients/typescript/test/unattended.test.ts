import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { after, before, test } from "node:test";
import { Code, ConnectError } from "@connectrpc/connect";
import {
  ErasureState,
  ErrorReason,
  type FeedQuery,
  FiringResult,
  NoticeKind,
  RecoveryClient,
  Rewake,
} from "rewake";
import { Rewake as WebRewake } from "rewake/web";
import { echo } from "./model.js";
import { collect, first, LIMIT, Stack, until } from "./stack.js";

const stack = new Stack();
let rewake: Rewake;
before(async () => {
  await stack.start();
  rewake = new Rewake({ url: stack.url });
  stack.model.otherwise = echo;
}, LIMIT);
after(() => stack.stop());

/** Months away, so that it never fires during a test. */
const YEARLY = { cron: `0 9 1 ${((new Date().getUTCMonth() + 6) % 12) + 1} *`, text: "Happy birthday" };

test("the feed is listed over pages, with filters, and goes on from its cursor", LIMIT, async () => {
  const afterCursor = await rewake.feedCursor();
  const ada = await rewake.session({ subject: "ada" });
  const red = await rewake.session({ labels: { team: "red" } });
  await ada.ask("hi", { inputId: "a" });
  await red.ask("hi", { inputId: "b" });
  await ada.ask("hi", { inputId: "c" });
  await red.delete();
  const read = async (query: FeedQuery) => {
    const notices = await collect(rewake.feed({ afterCursor, ...query }).list({ pageSize: 1 }));
    return notices.map(({ inputId, kind }) => inputId || NoticeKind[kind]);
  };
  await until(async () => (await read({})).length === 4);
  assert.deepEqual(await read({ subject: "ada" }), ["a", "c"]);
  assert.deepEqual(await read({ labels: { team: "red" }, kinds: [NoticeKind.INPUT_ENDED] }), ["b"]);

  const feed = rewake.feed({ afterCursor });
  await first(feed.list(), ({ inputId }) => inputId === "b");
  assert.deepEqual(await read({ afterCursor: feed.cursor }), ["c", "SESSION_DELETED"]);
  assert.equal((await collect(feed.list())).length, 2);
  assert.deepEqual(await collect(feed.list()), []);
  await assert.rejects(collect(rewake.feed({ afterCursor: "?" }).follow()), { code: Code.InvalidArgument });
});

for (const [transport, Client] of [
  ["gRPC", Rewake],
  ["gRPC-Web", WebRewake],
] as const) {
  test(`a follower over ${transport} gets each notice once, although Admission dies`, LIMIT, async () => {
    const session = await rewake.session({ subject: transport });
    await session.ask("too early");
    await first(rewake.feed({ subject: transport }).follow(), Boolean);
    const feed = new Client({ url: stack.url }).feed({ fromNow: true, subject: transport });
    const notices = feed.follow();
    const next = notices.next();
    await until(() => feed.cursor !== "");
    const sent = [(await session.prompt("a")).inputId];
    const got = [(await next).value?.inputId];
    await stack.kill("admission");
    await stack.launch("admission");
    for (const text of ["b", "c"]) {
      const turn = await session.prompt(text);
      await turn.result();
      sent.push(turn.inputId);
    }
    for await (const { inputId } of notices) if (got.push(inputId) === 3) break;
    assert.deepEqual(got, sent);
  });
}

test("a cursor that has expired is an error", LIMIT, async (t) => {
  const brief = new Stack();
  t.after(() => brief.stop());
  await brief.start('retention.notices = "1s"');
  const client = new Rewake({ url: brief.url });
  const afterCursor = await client.feedCursor();
  await (await client.session()).delete();
  const list = () => collect(client.feed({ afterCursor }).list());
  await until(() => list().then(() => false, Boolean));
  await assert.rejects(list(), { reason: ErrorReason.CURSOR_EXPIRED });
  await assert.rejects(collect(client.feed({ afterCursor }).follow()), {
    reason: ErrorReason.CURSOR_EXPIRED,
  });
});

test("a webhook's failed deliveries are counted, listed over pages and sent again", LIMIT, async (t) => {
  let isRefusing = true;
  const arrived: unknown[] = [];
  const endpoint = createServer((request, response) => {
    if (!isRefusing) arrived.push(request.headers["webhook-id"]);
    response.writeHead(isRefusing ? 503 : 204).end();
  }).listen(0, "127.0.0.1");
  t.after(() => endpoint.close());
  await once(endpoint, "listening");
  process.env.HOOK_SECRET = `whsec_${randomBytes(32).toString("base64")}`;
  const { port } = endpoint.address() as AddressInfo;
  const common = `url = "http://127.0.0.1:${port}/hook", secret_env = "HOOK_SECRET"`;
  const hooked = new Stack();
  t.after(() => hooked.stop());
  await hooked.start(`webhooks.app = { ${common}, first_delay = "100ms", give_up_after = "1s" }
    webhooks.patient = { ${common}, first_delay = "1h" }`);
  const client = new Rewake({ url: hooked.url });
  for (const id of ["a", "b", "c"]) await (await client.session({ id })).delete();

  const recovery = new RecoveryClient({ url: hooked.recoveryUrl });
  const backlog = async () =>
    (await recovery.status()).webhooks
      .map(({ name, waiting, failed }) => `${name} ${waiting} ${failed}`)
      .join();
  await until(async () => (await backlog()) === "app 0 3,patient 3 0");
  await until(async () => (await collect(recovery.deliveries("patient"))).every(({ error }) => error));
  const failed = await collect(recovery.deliveries("app", { failed: true, pageSize: 2 }));
  assert.equal(failed.map(({ notice }) => notice?.sessionId).join(), "a,b,c");
  assert.match(failed[0]?.error ?? "", /503/);
  assert.deepEqual(await collect(recovery.deliveries("app")), []);
  assert.equal((await collect(recovery.deliveries("patient"))).length, 3);

  isRefusing = false;
  const ids = failed.map(({ notice }) => notice?.cursor);
  assert.equal(await recovery.retryDeliveries("app", { id: ids[1] }), 1);
  await until(async () => (await backlog()) === "app 0 2,patient 3 0");
  assert.deepEqual(arrived, [ids[1]]);
  assert.equal(await recovery.retryDeliveries("app"), 2);
  await until(async () => (await backlog()) === "app 0 0,patient 3 0");
  assert.deepEqual(new Set(arrived), new Set(ids));

  const unknown = { name: "CallError", reason: ErrorReason.INVALID_ARGUMENT, message: /nobody/ };
  await assert.rejects(collect(recovery.deliveries("nobody")), unknown);
  await assert.rejects(recovery.retryDeliveries("nobody"), unknown);
  recovery.close();
  await assert.rejects(recovery.status(), /closed/);
});

test("a schedule is put, listed, paused, run once, resumed and deleted", LIMIT, async (t) => {
  const put = await rewake.putSchedule("a", {
    ...YEARLY,
    timeZone: "Asia/Tokyo",
    newSession: { subject: "bo" },
  });
  assert.equal((put.nextTimes[0]?.seconds ?? 1n) % 86_400n, 0n);
  await rewake.putSchedule("b", YEARLY);
  const names = (await collect(rewake.schedules({ pageSize: 1 }))).map(({ name }) => name);
  assert.deepEqual(names, ["a", "b"]);
  assert.equal((await rewake.pauseSchedule("a")).paused, true);

  const send = rewake.stub.runSchedule;
  const lossy = async (request: { name?: string; idempotencyKey?: string }) => {
    await send(request);
    throw new ConnectError("lost", Code.Unavailable);
  };
  t.mock.method(rewake.stub, "runSchedule", lossy, { times: 1 });
  const { result, sessionId, inputId } = await rewake.runSchedule("a");
  assert.equal(result, FiringResult.STARTED);
  const session = rewake.attach(sessionId);
  assert.equal((await (await session.turn(inputId)).result()).text, YEARLY.text);
  assert.equal((await session.get()).subject, "bo");
  assert.equal((await rewake.getSchedule("a")).firings.length, 1);

  assert.equal((await rewake.resumeSchedule("a")).paused, false);
  for (const name of ["a", "a", "b"]) await rewake.deleteSchedule(name);
  await assert.rejects(rewake.getSchedule("a"), { reason: ErrorReason.SCHEDULE_NOT_FOUND });
});

test("a schedule with a time prompts its session", LIMIT, async () => {
  const session = await rewake.session();
  await rewake.putSchedule("once", { time: new Date(), text: "Wake up", sessionId: session.id });
  const { inputId } = await first(rewake.feed().follow(), ({ sessionId }) => sessionId === session.id);
  assert.equal((await (await session.turn(inputId)).result()).text, "Wake up");
});

test("a bad schedule is refused with its cause", LIMIT, async () => {
  for (const [definition, error] of [
    [{ text: "hi" }, /either cron or time/],
    [{ ...YEARLY, time: new Date() }, /either cron or time/],
    [{ text: "hi", time: new Date("soon") }, /valid Date/],
    [{ ...YEARLY, sessionId: "a", newSession: {} }, /not both/],
    [{ ...YEARLY, cron: "often" }, /cron/],
    [{ ...YEARLY, sessionId: "nobody" }, { reason: ErrorReason.SESSION_NOT_FOUND }],
  ] as const)
    await assert.rejects(rewake.putSchedule("bad", definition), error);
});

test("an erasure is ordered, asked about and waited for", LIMIT, async () => {
  const session = await rewake.session({ subject: "cy" });
  await session.ask("hi");
  assert.equal((await rewake.getErasure("cy")).state, ErasureState.NOT_ORDERED);
  await assert.rejects(rewake.waitForErasure("cy"), /no erasure is under way/);

  await stack.kill("recovery");
  assert.equal((await rewake.eraseSubject("cy")).state, ErasureState.UNDER_WAY);
  const signal = AbortSignal.timeout(200);
  await assert.rejects(rewake.waitForErasure("cy", { signal }), { name: "TimeoutError" });
  await stack.launch("recovery");
  await rewake.waitForErasure("cy");
  assert.equal((await rewake.getErasure("cy")).state, ErasureState.DONE);
  await assert.rejects(session.get(), { reason: ErrorReason.SESSION_NOT_FOUND });
});
