// A process that serves tools for the tests: `peer.js pool POOL` or `peer.js sessions ID...`.
// It logs each run to stderr. A held call returns on SIGUSR2.
import { once } from "node:events";
import { Rewake, tool, type ToolOptions } from "rewake";

const [mode, ...names] = process.argv.slice(2);
const released = once(process, "SIGUSR2");

const logging = (wait?: Promise<unknown>, options?: ToolOptions) =>
  tool(
    "Works.",
    { type: "object" },
    async (_, { callId }) => {
      console.error(`ran ${callId}`);
      await wait;
      return "done by a peer";
    },
    options,
  );
const tools = { work: logging(), hold: logging(released), again: logging(released, { idempotent: true }) };

const rewake = new Rewake();
if (mode === "pool") {
  await rewake.worker(names[0] ?? "", { tools, onReady: () => console.error("ready") }).run();
} else {
  const turns = await Promise.all(names.map((id) => rewake.attach(id, { tools }).turn(id)));
  const results = Promise.all(turns.map((turn) => turn.result()));
  console.error("ready");
  await results;
}
