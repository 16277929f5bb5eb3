import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { after, before, test } from "node:test";
import { Code, Delivery, ErrorReason, Outcome, RequestState, Rewake, tool, type Turn } from "rewake";
import { z } from "zod";
import { echo, gate, never } from "./model.js";
import { collect, freePort, LIMIT, Stack } from "./stack.js";

const stack = new Stack();
const { model } = stack;
let rewake: Rewake;
before(async () => {
  const skill = join(stack.folder, "skills", "haiku");
  mkdirSync(skill, { recursive: true });
  writeFileSync(
    join(skill, "SKILL.md"),
    "---\nname: haiku\ndescription: Writes haiku.\n---\nCount syllables.\n",
  );
  await stack.start('agents.poet = { model = "local/scripted", skills = ["skills"] }');
  rewake = new Rewake({ url: stack.url });
}, LIMIT);
after(() => stack.stop());

async function firstRequest(turn: Turn) {
  for await (const { requests } of turn) if (requests[0]) return requests[0];
  assert.fail("the turn made no request");
}

test(
  "a broken reply is withdrawn, and the one that replaces it is printed on a new line",
  LIMIT,
  async () => {
    const seen = gate();
    model.script(["wrong", seen.opened, { breaks: true }], ["right"]);
    const turn = await (await rewake.session()).prompt("hi");
    let printed = "";
    for await (const chunk of turn.chunks()) {
      printed += chunk;
      seen.open();
    }
    assert.equal(printed, "wrong\nright");
    assert.equal((await collect(turn)).at(-1)?.text, "right");
  },
);

test("a queued input gives only its own turn's text", LIMIT, async () => {
  const queued = gate();
  model.script(["one", queued.opened], ["two"]);
  const session = await rewake.session();
  for await (const { text } of await session.prompt("a")) if (text) break;
  const second = await session.prompt("b", { delivery: Delivery.QUEUE });
  queued.open();
  assert.deepEqual(await collect(second.chunks()), ["two"]);
});

test("a tool runs once for several readers, and not again on replay", LIMIT, async () => {
  model.script([{ call: "add", with: { a: 1 } }], echo);
  let runs = 0;
  const add = tool("Adds.", z.object({ a: z.number(), b: z.number().default(2) }), ({ a, b }) => ({
    sum: a + b,
    runs: ++runs,
  }));
  const session = await rewake.session({ tools: { add } });
  const turn = await session.prompt("hi", { inputId: "once" });
  const other = await new Rewake({ url: stack.url })
    .attach(session.id, { tools: { add } })
    .prompt("hi", { inputId: "once" });
  for (const { text } of await Promise.all([turn.result(), turn.result(), other.result()])) {
    assert.equal(text, '{"sum":3,"runs":1}');
  }
  await turn.result();
  assert.equal(runs, 1);
});

test("what a tool throws goes to the model, and so does output that is too long", LIMIT, async () => {
  model.script([{ call: "fail", with: {} }], echo, [{ call: "long", with: {} }], (last) => [
    last.slice(0, 3),
  ]);
  const fail = tool("Fails.", { type: "object" }, () => Promise.reject(new Error("out of paper")));
  const long = tool("Rambles.", { type: "object" }, () => "x".repeat(300_000));
  const session = await rewake.session({ tools: { fail, long } });
  assert.match((await (await session.prompt("a")).result()).text, /out of paper/);
  assert.equal((await (await session.prompt("b")).result()).text, "xxx");
});

test("an interrupt aborts a running tool and stops the inputs that wait", LIMIT, async () => {
  model.script([{ call: "slow", with: {} }]);
  const [started, aborted] = [gate(), gate()];
  const slow = tool("Waits.", { type: "object" }, (_, { signal }) => {
    signal.onabort = aborted.open;
    started.open();
    return aborted.opened;
  });
  const session = await rewake.session({ tools: { slow } });
  const expected = { name: "TurnError", outcome: Outcome.INTERRUPTED, reason: ErrorReason.INTERRUPTED };
  const first = assert.rejects((await session.prompt("a")).result(), expected);
  await started.opened;
  const second = await session.prompt("b", { delivery: Delivery.QUEUE });
  await session.interrupt();
  await Promise.all([first, aborted.opened, assert.rejects(second.result(), expected)]);
});

test("handlers approve, decline and answer", LIMIT, async () => {
  const refund = (amount: number) => [{ call: "refund", with: { amount } }];
  model.script(
    refund(900),
    (last) => [last, ...refund(9)],
    [{ call: "question", with: { question: "Colour?" } }],
    echo,
  );
  const session = await rewake.session({
    onApproval: ({ request }) =>
      request.arguments.includes("900") ? { decline: "too much" } : { approve: true },
    onQuestion: ({ request }) => ({ answer: `${request.question?.text ?? ""} Blue.` }),
  });
  assert.match(
    (await collect(await session.prompt("hi"))).at(-1)?.text ?? "",
    /too much.*\n\nColour\? Blue\.$/s,
  );
  assert.equal(model.refunds, 1);
});

test("a handler that throws fails the reader and leaves the request open", LIMIT, async () => {
  model.script([{ call: "refund", with: {} }]);
  const session = await rewake.session({ onApproval: () => Promise.reject(new Error("nobody home")) });
  const turn = await session.prompt("hi");
  await assert.rejects(turn.result(), /nobody home/);
  const [request] = await collect(rewake.requests({ sessionId: session.id, state: RequestState.OPEN }));
  assert.ok(request);
  await assert.rejects(rewake.reply(request, { approve: false as never }), /approve must be true/);
  await rewake.reply(request, { decline: "" });
  await assert.rejects(turn.result(), { reason: ErrorReason.DECLINED });
  assert.equal(model.refunds, 0);
});

test("a handler can leave a request to others, and only open ones are listed", LIMIT, async () => {
  model.script([{ call: "question", with: { question: "Colour?" } }], echo);
  const asked = gate();
  const onQuestion = () => {
    asked.open();
    return undefined;
  };
  const session = await rewake.session({ onQuestion });
  const answer = session.ask("hi");
  await asked.opened;
  const [request] = await collect(rewake.requests({ sessionId: session.id }));
  await rewake.reply(request ?? assert.fail("no open request"), { answer: "Blue." });
  assert.equal(await answer, "Blue.");
  assert.deepEqual(await collect(rewake.requests({ sessionId: session.id })), []);
});

test("a structured answer is a value, also when its turn is found again", LIMIT, async () => {
  model.script(['{"age": 3}']);
  const session = await rewake.session();
  const { age } = await session.ask("hi", { inputId: "age", outputSchema: z.object({ age: z.number() }) });
  assert.equal(age, 3);
  assert.deepEqual((await (await session.turn("age")).result()).output, { age });
});

test("a prompt loads the skills that it names", LIMIT, async () => {
  model.script(echo, echo);
  const session = await rewake.session({ agent: "poet" });
  assert.equal(await session.ask("hi"), "hi");
  assert.match(await session.ask("hi", { skills: ["haiku"] }), /Count syllables\./);
  await assert.rejects(session.prompt("hi", { skills: ["sonnet"] }), {
    name: "CallError",
    message: /sonnet/,
  });
});

test("the inbox example asks about open approvals, and then about new ones", LIMIT, async () => {
  model.script([{ call: "refund", with: { to: "a\u202eb" } }], echo, [{ call: "refund", with: {} }], echo);
  const turn = await (await rewake.session()).prompt("hi");
  await firstRequest(turn);
  const inbox = stack.node(["build/examples/inbox.js"]);
  inbox.child.stdin?.write("yes\nyes\n");
  assert.equal((await turn.result()).text, "refund 1");
  assert.equal(await (await rewake.session()).ask("hi"), "refund 2");
  inbox.child.stdin?.end();
  assert.match((await inbox).stdout, /^.*refund \{"to":"a\\u\{202e\}b"\}.*\n.*refund \{\}.*\n$/);
});

test("the batch example gets structured output, and asks nothing when run again", LIMIT, async () => {
  model.script(["no idea"], ['{"mood": "happy"}']);
  for (let round = 0; round < 2; round++) {
    assert.equal(
      (await stack.node(["build/examples/batch.js", "Lovely"])).stdout,
      '{"text":"Lovely","mood":"happy"}\n',
    );
  }
  assert.equal(model.requests, 2);
});

test("files of several pieces, and empty ones, come back whole", LIMIT, async () => {
  const session = await rewake.session();
  const contents = [new Uint8Array(randomBytes(2_500_000)), new Uint8Array()];
  await session.prompt("", {
    files: [{ name: "a.bin", data: contents[0] }, { uri: "data:," }],
    resume: false,
  });
  const files = (await collect(session.inputs()))[0]?.prompt?.files ?? [];
  assert.deepEqual(
    await Promise.all(files.map((file) => session.readAttachment(file.attachmentId))),
    contents,
  );
});

test("lists go through every page", LIMIT, async () => {
  model.script(["ok"]);
  const labels = { test: "pages" };
  const session = await rewake.session({ labels });
  await (await session.prompt("hi")).result();
  const forks = [await session.fork(), await session.fork()];
  const ids = (await collect(rewake.sessions({ labels, pageSize: 1 }))).map(({ id }) => id);
  assert.deepEqual(ids, [forks[1]?.id, forks[0]?.id, session.id]);
  assert.equal((await collect(session.messages({ pageSize: 1 }))).length, 2);
  assert.equal((await collect(rewake.usage({ sessionId: session.id }))).length, 1);
  assert.equal((await rewake.sumUsage({ sessionId: session.id })).requests, 1n);
  const events = await collect(session.events({ afterSeq: 1n, pageSize: 2 }));
  assert.ok(events.length > 4 && events.every(({ seq }, index) => seq === BigInt(index + 2)));
});

test("errors carry their reason", LIMIT, async () => {
  model.script();
  const session = await rewake.session();
  const turn = await session.prompt("a", { inputId: "taken" });
  await assert.rejects(turn.result(), { outcome: Outcome.FAILED, reason: ErrorReason.MODEL_REJECTED });
  const conflict = { name: "CallError", code: Code.AlreadyExists, reason: ErrorReason.PROMPT_CONFLICT };
  await assert.rejects(session.prompt("b", { inputId: "taken" }), conflict);
  const held = await session.prompt("c", { resume: false });
  await rewake.call((stub, call) => stub.cancelInput({ sessionId: session.id, inputId: held.inputId }, call));
  await assert.rejects(held.result(), { outcome: Outcome.CANCELLED });
  await assert.rejects(collect(session.messages({ pageSize: 0.5 })), /page_size/);
  await assert.rejects(
    rewake.call(() => Promise.reject(new RangeError("mine"))),
    RangeError,
  );
  await session.delete();
  await session.delete();
  await assert.rejects(collect(session.watch()), { reason: ErrorReason.SESSION_NOT_FOUND });
  const nowhere = new Rewake({ url: `http://127.0.0.1:${await freePort()}`, connectTimeoutMs: 100 });
  await assert.rejects(nowhere.session(), { name: "CallError", code: Code.Unavailable });
  assert.throws(() => new Rewake({ url: "localhost:7400" }), /url must begin/);
  assert.throws(() => new Rewake({ apiKey: "secret\n" }), {
    message: "apiKey must be ASCII without white space",
  });
});

test("a signal stops the reader and not the turn", LIMIT, async () => {
  model.script(["so far", never]);
  const session = await rewake.session();
  const stop = new AbortController();
  const chunks = (await session.prompt("hi")).chunks({ signal: stop.signal });
  await chunks.next();
  stop.abort(new Error("enough"));
  await assert.rejects(collect(chunks), /enough/);
  for await (const { messages, isBusy, error } of session.watch()) {
    if (isBusy && messages[1]?.text === "so far") await session.interrupt();
    if (isBusy) continue;
    assert.deepEqual(
      [messages.map(({ text }) => text), error?.outcome],
      [["hi", "so far"], Outcome.INTERRUPTED],
    );
    break;
  }
});
