import assert from "node:assert/strict";
import { after, before, test } from "node:test";
import {
  Delivery,
  ErrorReason,
  type Handlers,
  type RequestContext,
  Rewake,
  type SessionTree,
  Source,
} from "rewake";
import { Rewake as WebRewake } from "rewake/web";
import { type Action, echo, gate, obey, task } from "./model.js";
import { collect, first, LIMIT, Stack, until } from "./stack.js";

const stack = new Stack();
const { model } = stack;
let rewake: Rewake;
before(async () => {
  await stack.start(`agents.lead = { model = "local/scripted", subagents = ["middle", "default"] }
    agents.middle = { model = "local/scripted", subagents = ["default"] }`);
  rewake = new Rewake({ url: stack.url });
  model.otherwise = obey;
}, LIMIT);
after(() => stack.stop());

const REFUND = { call: "refund", with: {} };
const QUESTION = { call: "question", with: { question: "Colour?" } };
const deep = (action: Action) => task("middle", [task("default", [action])]);

async function begin(actions: Action[], handlers: Handlers = {}) {
  model.script();
  const session = await rewake.session({ agent: "lead", ...handlers });
  return { session, turn: await session.prompt(JSON.stringify(actions)) };
}

/** A handler that waits until its request closes. */
function undecided() {
  const [asked, aborted] = [gate(), gate()];
  const onApproval = async ({ signal }: RequestContext) => {
    signal.onabort = aborted.open;
    asked.open();
    await aborted.opened;
    return undefined;
  };
  return { onApproval, asked: asked.opened, aborted: aborted.opened };
}

test("the root's handlers serve the whole tree once, which is then listed and added up", LIMIT, async () => {
  const askers: string[] = [];
  const { session, turn } = await begin([deep(REFUND), task("default", [QUESTION])], {
    onApproval: ({ request }) => (askers.push(request.sessionId), { approve: true }),
    onQuestion: ({ request }) => (askers.push(request.sessionId), { answer: "Blue." }),
  });
  const [{ text }, updates] = await Promise.all([turn.result(), collect(turn)]);
  assert.match(text, /^refund 1.*Blue\./s);
  assert.deepEqual(updates.at(-1)?.requests, []);

  const tree = await session.tree();
  const childOf = (agent: string) =>
    tree.children.find((child) => child.session.agent === agent) ?? assert.fail(agent);
  const leaves = [childOf("middle").children[0]?.session.id, childOf("default").session.id];
  assert.deepEqual(askers.sort(), leaves.sort());
  const [call] = updates.at(-1)?.messages[0]?.toolCalls ?? [];
  assert.deepEqual([call?.id, call?.delegation?.agent], [childOf("middle").session.caller?.callId, "middle"]);

  const ids = ({ session, children }: SessionTree): string[] => [session.id, ...children.flatMap(ids)];
  const listed = async (includeChildren: boolean) =>
    (await collect(rewake.sessions({ includeChildren }))).filter(({ id }) => ids(tree).includes(id)).length;
  assert.deepEqual([await listed(false), await listed(true)], [1, 4]);
  const sums = [await session.sumUsage(), await session.sumUsage({ includeChildren: false })];
  assert.deepEqual(
    sums.map(({ requests }) => requests),
    [8n, 2n],
  );
});

test("with no handler, a watcher shows a child's request until somebody replies", LIMIT, async () => {
  const { session, turn } = await begin([task("middle", [task("default", [REFUND, QUESTION])])]);
  const result = turn.result();
  let replies = 0;
  const watched = new WebRewake({ url: stack.url }).attach(session.id).watch();
  await first(watched, ({ requests }) => requests.length === 2);
  for await (const { requests, isBusy } of session.watch()) {
    if (!isBusy) break;
    if (requests.length !== 2 - replies || !requests[0]) continue;
    await rewake.reply(requests[0], requests[0].question ? { answer: "Blue." } : { approve: true });
    replies++;
  }
  assert.match((await result).text, /^refund 1\nBlue\./);
});

test("an interrupt of the root withdraws a child's request from handlers and watchers", LIMIT, async () => {
  const { onApproval, asked, aborted } = undecided();
  const { session, turn } = await begin([deep(REFUND)], { onApproval });
  const ended = assert.rejects(turn.result(), { reason: ErrorReason.INTERRUPTED });
  const idle = first(rewake.attach(session.id).watch(), ({ error }) => error);
  await asked;
  await session.interrupt();
  await Promise.all([ended, aborted]);
  assert.deepEqual([(await idle).requests, model.refunds], [[], 0]);
});

test("a watcher that starts later drops a child's request when the root is interrupted", LIMIT, async () => {
  const { session, turn } = await begin([deep(REFUND)]);
  await first(turn, (update) => update.requests[0]);
  const counts = [];
  for await (const { requests, error } of session.watch()) {
    if (counts.push(requests.length) === 1) await session.interrupt();
    if (error) break;
  }
  assert.deepEqual([counts[0], counts.at(-1)], [1, 0]);
});

test("a reader that starts later serves what a child asked before its input", LIMIT, async () => {
  const { session, turn } = await begin([deep(REFUND)]);
  const { requests } = await first(turn, (update) => update.requests[0]);
  const { onApproval, asked, aborted } = undecided();
  const answer = rewake.attach(session.id, { onApproval }).ask('["later"]', { delivery: Delivery.QUEUE });
  await asked;
  await rewake.reply(requests[0] ?? assert.fail(), { approve: true });
  await aborted;
  assert.deepEqual([await answer, model.refunds], ["later", 1]);
});

test("a reply to a child that was deleted does not fail the root's reader", LIMIT, async () => {
  const { turn } = await begin([task("default", [REFUND])], {
    onApproval: async ({ request }) => {
      await rewake.attach(request.sessionId).delete();
      return { approve: true };
    },
  });
  assert.match((await turn.result()).text, /deleted/);
  assert.equal(model.refunds, 0);
});

test("a watcher serves a task in the background, and shows its result", LIMIT, async () => {
  const { session, turn } = await begin([task("default", [REFUND], { background: true })]);
  await turn.result();
  await until(async () => (await collect(rewake.requests({ sessionId: session.id }))).length === 1);
  assert.deepEqual(
    (await session.get()).tasks.map(({ background }) => background),
    [true],
  );
  model.script(echo, ["Noted."]);
  const watched = rewake.attach(session.id, { onApproval: () => ({ approve: true }) }).watch();
  const { messages } = await first(watched, (update) => update.messages.at(-1)?.text === "Noted.");
  assert.match(messages.find(({ source }) => source === Source.TASK)?.text ?? "", /refund 1/);
});

test("a child's approval is asked for once when admission and runner are killed", LIMIT, async () => {
  let asks = 0;
  const { turn } = await begin([deep(REFUND)], {
    onApproval: async () => {
      asks++;
      await Promise.all([stack.kill("admission"), stack.kill("runner")]);
      await Promise.all([stack.launch("admission"), stack.launch("runner")]);
      return { approve: true };
    },
  });
  assert.match((await turn.result()).text, /^refund 1/);
  assert.deepEqual([asks, model.refunds], [1, 1]);
});
