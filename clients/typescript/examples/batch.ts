// Classifies each argument. The ids follow from the text, so a second run picks up the first one's answers.
import { createHash } from "node:crypto";
import { Rewake } from "rewake";
import { z } from "zod";

const rewake = new Rewake();
const outputSchema = z.object({ mood: z.enum(["happy", "unhappy"]) });

const turns = [];
for (const text of process.argv.slice(2)) {
  const id = `mood-${createHash("sha256").update(text).digest("hex")}`;
  const session = await rewake.session({ id });
  turns.push({
    text,
    turn: await session.prompt(`Classify this review: ${text}`, { inputId: id, outputSchema }),
  });
}
for (const { text, turn } of turns) {
  const { output } = await turn.result();
  console.log(JSON.stringify({ text, mood: output.mood }));
}
