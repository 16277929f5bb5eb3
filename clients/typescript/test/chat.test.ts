import assert from "node:assert/strict";
import { after, before, test, type TestContext } from "node:test";
import { Delivery, ErrorReason, InputState, Outcome, Rewake, type SessionUpdate, tool } from "rewake";
import { calls, echo, gate, never, obey } from "./model.js";
import { collect, first, LIMIT, Stack, until } from "./stack.js";

const stack = new Stack();
const { model } = stack;
let rewake: Rewake;
before(async () => {
  await stack.start();
  rewake = new Rewake({ url: stack.url });
  model.otherwise = echo;
}, LIMIT);
after(() => stack.stop());

const texts = ({ messages }: SessionUpdate) => messages.map(({ text }) => text);
const states = ({ pending }: SessionUpdate) =>
  pending.map(({ text, state }) => `${text} ${InputState[state]}`);

/** Reads on where it left off. */
function reader(t: TestContext, updates: AsyncGenerator<SessionUpdate, void>) {
  t.after(() => void updates.return());
  const open = { [Symbol.asyncIterator]: () => ({ next: () => updates.next() }) };
  return (matches: (update: SessionUpdate) => unknown = () => true) => first(open, matches);
}

function spy(t: TestContext, { stub }: Rewake) {
  const names = Object.keys(stub) as "prompt"[];
  const mocks = names.map((name) => ({ name, mock: t.mock.method(stub, name).mock }));
  return (): string[] => mocks.flatMap(({ name, mock }) => mock.calls.map(() => name));
}

async function converse(...prompts: string[]) {
  model.script();
  const session = await rewake.session();
  for (const text of prompts) await session.ask(text);
  return session;
}

test("a new session, a prompt and its answer are one call", LIMIT, async (t) => {
  const made = spy(t, rewake);
  const seen = gate();
  model.script(["Hel", seen.opened, "lo"]);
  const turn = await rewake.prompt("hi", { session: { subject: "ada" } });
  const chunks = [];
  for await (const chunk of turn.chunks()) {
    chunks.push(chunk);
    seen.open();
  }
  assert.deepEqual(chunks, ["Hel", "lo"]);
  assert.equal(await turn.session.ask("two"), "two");
  assert.equal(await rewake.ask("three", { session: { id: turn.session.id, subject: "ada" } }), "three");
  assert.deepEqual(made(), Array(3).fill("promptAndSubscribe"));
  assert.equal((await collect(turn)).at(-1)?.text, "Hello");
  assert.equal((await collect(turn.session.messages())).length, 6);
});

test("a prompt that opens a session replaces its tools", LIMIT, async () => {
  const { id } = await rewake.session();
  model.script(obey, obey);
  const tools = { clock: tool("Tells the time.", { type: "object" }, () => "noon") };
  assert.equal(await rewake.ask(calls("clock"), { session: { id, tools } }), "noon");
});

test("a reader that waits for a reply makes no calls meanwhile", LIMIT, async (t) => {
  const made = spy(t, rewake);
  model.script(obey, obey);
  const turn = await rewake.prompt(calls("refund"));
  const result = turn.result();
  await until(() => made().includes("subscribe"));
  const other = new Rewake({ url: stack.url });
  const [request] = await collect(other.requests({ sessionId: turn.session.id }));
  await other.reply(request ?? assert.fail(), { approve: true });
  assert.equal((await result).text, "refund 1");
  assert.deepEqual(made().sort(), ["listRequests", "promptAndSubscribe", "subscribe", "subscribe"]);
});

test("the reader of a held input waits until it has run", LIMIT, async (t) => {
  const made = spy(t, rewake);
  model.script();
  const turn = await rewake.prompt("held", { resume: false });
  const resumed = until(() => made().includes("subscribe")).then(() => turn.session.resume());
  assert.equal((await Promise.all([turn.result(), resumed]))[0].text, "held");
});

test("a prompt that nobody reads lets its program end", LIMIT, async () => {
  model.script([never]);
  const program =
    'import { Rewake } from "rewake"; console.log((await new Rewake().prompt("hi")).session.id)';
  const { stdout } = await stack.node(["--input-type=module", "-e", program]);
  assert.ok(await first(rewake.attach(stdout.trim()).watch(), ({ isBusy }) => isBusy));
  await until(() => model.requests === 1);
});

test("titles and labels change, and a list goes by activity", LIMIT, async () => {
  model.script();
  const subject = "sidebar";
  const older = await rewake.session({ subject, labels: { a: "1", b: "2" } });
  await rewake.session({ subject, title: "Given" });
  await older.ask("Will it rain?");
  const titles = async (byActivity: boolean) =>
    (await collect(rewake.sessions({ subject, byActivity, pageSize: 1 }))).map(({ title }) => title);
  assert.deepEqual(await titles(false), ["Given", "Will it rain?"]);
  const { labels } = await older.update({ title: "Rain", setLabels: { c: "3" }, removeLabels: ["a"] });
  assert.deepEqual(labels, { b: "2", c: "3" });
  assert.deepEqual(await titles(true), ["Rain", "Given"]);
});

test("a view starts from the last messages, and loads earlier ones", LIMIT, async (t) => {
  const session = await converse("a", "b", "c");
  const subscribe = t.mock.method(rewake.stub, "subscribe");
  const next = reader(t, session.watch({ last: 2 }));
  const start = await next();
  assert.deepEqual([texts(start), start.hasEarlier, start.isBusy], [["c", "c"], true, false]);
  assert.equal(subscribe.mock.calls[0]?.arguments[0].afterSeq, (await session.get()).lastSeq);
  await Promise.all([start.loadEarlier(), start.loadEarlier()]);
  assert.equal(texts(await next()).join(""), "bbcc");
  const [all] = await Promise.all([next(({ hasEarlier }) => !hasEarlier), start.loadEarlier()]);
  assert.equal(texts(all).join(""), "aabbcc");
  assert.deepEqual((await first(session.watch({ last: Infinity }), () => true)).messages, all.messages);
  await assert.rejects(session.watch({ last: 0 }).next(), /last must be/);
});

test("pending inputs show with their state, also in a new view and after Stop", LIMIT, async (t) => {
  const session = await converse();
  model.script(["so far", never]);
  const next = reader(t, session.watch());
  await next();
  const since = Date.now() - 1000;
  await session.prompt("a");
  await next((update) => texts(update).includes("so far"));
  const files = [{ name: "note.txt", data: new TextEncoder().encode("note") }];
  await session.prompt("b", { delivery: Delivery.QUEUE, files });
  const held = await session.prompt("c", { delivery: Delivery.QUEUE, resume: false });
  const waiting = await next(({ pending }) => pending.length === 2);
  assert.deepEqual(states(waiting), ["b ARMED", "c HELD"]);
  const reloaded = await first(session.watch(), (update) => texts(update).includes("so far"));
  assert.deepEqual([reloaded.messages, reloaded.pending], [waiting.messages, waiting.pending]);
  assert.ok(reloaded.isBusy);

  await session.cancelInput(held.inputId);
  await session.interrupt();
  for (const stopped of [await next(({ error }) => error), await first(session.watch(), () => true)])
    assert.deepEqual(
      [states(stopped), stopped.isBusy, stopped.error?.outcome],
      [["b DISARMED"], false, Outcome.INTERRUPTED],
    );

  await session.resume();
  const { messages, pending } = await next((update) => update.messages.length === 4 && !update.isBusy);
  assert.deepEqual([pending, messages[2]?.id], [[], waiting.pending[0]?.id]);
  const content = await session.readAttachment(messages[2]?.files[0]?.attachmentId ?? "");
  assert.equal(new TextDecoder().decode(content), "note");
  assert.ok(messages.every(({ createTime }) => +createTime >= since && +createTime <= Date.now()));
  assert.deepEqual((await first(session.watch(), () => true)).messages, messages);
});

test("a view finds an input that runs between its two lists", LIMIT, async (t) => {
  const session = await converse();
  const turn = await session.prompt("late", { resume: false });
  const { listInputs } = rewake.stub;
  t.mock.method(rewake.stub, "listInputs", async (...call: Parameters<typeof listInputs>) => {
    await session.resume();
    await turn.result();
    return listInputs(...call);
  });
  const update = await first(session.watch(), () => true);
  assert.deepEqual([texts(update), update.pending, update.isBusy], [["late", "late"], [], false]);
});

test("an edit and another answer replace what followed, in views too", LIMIT, async (t) => {
  const session = await converse("a", "b", "c");
  const [, , b] = await collect(session.messages());
  const [whole, end] = [reader(t, session.watch()), reader(t, session.watch({ last: 1 }))];
  await Promise.all([whole(), end()]);
  const history = (_: string, messages: { role: string; content: unknown }[]) => [
    messages.flatMap(({ role, content }) => (role === "user" ? [String(content)] : [])).join("+"),
  ];
  model.script(history, ["again"], ["once more"]);
  assert.equal((await (await session.edit(b?.id ?? "", "B")).result()).text, "a+B");
  const again = async () => (await session.regenerate(undefined, { inputId: "again" })).result();
  const { messageId } = await again();
  assert.equal((await again()).messageId, messageId);
  assert.equal((await (await session.regenerate(messageId)).result()).text, "once more");

  const isDone = (update: SessionUpdate) => texts(update).includes("once more");
  assert.deepEqual(texts(await whole(isDone)), ["a", "a", "B", "once more"]);
  const short = await end(isDone);
  assert.deepEqual(texts(short), ["B", "once more"]);
  await short.loadEarlier();
  assert.deepEqual(texts(await end(({ messages }) => messages.length > 2)), ["a", "B", "once more"]);
  assert.deepEqual(texts(await first(session.watch(), isDone)), ["a", "a", "B", "once more"]);
});

test("an edit is refused in mid-reply, or with no message", LIMIT, async () => {
  const session = await converse();
  await assert.rejects(session.regenerate(), { reason: ErrorReason.MESSAGE_NOT_FOUND });
  await assert.rejects(session.edit("", "b"), /messageId must not be empty/);
  model.script(["so far", never]);
  const turn = await session.prompt("a");
  await first(turn, ({ text }) => text);
  await assert.rejects(session.edit(turn.inputId, "b"), { reason: ErrorReason.SESSION_BUSY });
});

test("a call can name its own actor", LIMIT, async () => {
  model.script();
  const client = new Rewake({ url: stack.url, actor: "app" });
  const { session } = await client.prompt("a", { actor: "Zoë", resume: false });
  await session.update({ title: "one" });
  await session.update({ title: "two" }, { actor: "bob" });
  await session.update({ title: "three" }, { actor: "" });
  const actors = (await collect(session.events())).map(({ author }) => author?.actor ?? "");
  assert.deepEqual([actors[0], ...actors.slice(-4)], ["Zoë", "Zoë", "app", "bob", ""]);
});

test("closing a client ends its readers and tools, and not the turn", LIMIT, async () => {
  model.script(obey);
  const client = new Rewake({ url: stack.url });
  const [started, aborted] = [gate(), gate()];
  const slow = tool("Waits.", { type: "object" }, (_, { signal }) => {
    signal.onabort = aborted.open;
    started.open();
    return never;
  });
  const turn = await client.prompt(calls("slow"), { session: { tools: { slow } } });
  const closed = { name: "CallError", message: "the client is closed" };
  const readers = [turn.result(), collect(turn.session.watch()), collect(client.feed().follow())];
  const ended = readers.map((reading) => assert.rejects(reading, closed));
  await started.opened;
  client.close();
  client.close();
  await Promise.all([...ended, aborted.opened, assert.rejects(turn.session.get(), closed)]);
  await assert.rejects(client.prompt("hi"), closed);
  await assert.rejects(client.stub.listAgents({}), /the client is closed/);
  assert.ok((await first(rewake.attach(turn.session.id).watch(), () => true)).isBusy);
});
