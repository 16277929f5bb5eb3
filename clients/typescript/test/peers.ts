import { once } from "node:events";
import type { Stack } from "./stack.js";

/** Starts `peer.ts`. `runs` gives the ids of the calls that it has begun, and `exit` its code and signal. */
export async function startPeer(stack: Stack, ...args: string[]) {
  const env = { ...process.env, REWAKE_URL: stack.url };
  const { child, log } = await stack.spawn(process.execPath, ["build/test/peer.js", ...args], /ready/, {
    env,
  });
  return {
    child,
    exit: once(child, "close"),
    runs: () => Array.from(log().matchAll(/^ran (\S+)\n/gm), ([, callId]) => callId),
  };
}
