// Serves the pool "box" until SIGTERM. Run as many as you like: each call goes to one of them.
import { setTimeout as sleep } from "node:timers/promises";
import { Rewake, tool } from "rewake";
import { z } from "zod";

const clock = tool("Tells the time.", z.object({}), () => new Date().toISOString(), { idempotent: true });

const remind = tool(
  "Prints a reminder for the user after a while.",
  z.object({ text: z.string(), seconds: z.number().min(0).max(3600) }),
  async ({ text, seconds }, { subject, signal }) => {
    await sleep(seconds * 1000, undefined, { signal });
    // The model wrote the text, so nothing in it may drive the terminal.
    console.log(`${subject}: ${text}`.replace(/[\p{C}\p{Zl}\p{Zp}]/gu, " "));
    return "The user was reminded.";
  },
);

await new Rewake().worker("box", { tools: { clock, remind }, onReady: () => console.error("ready") }).run();
