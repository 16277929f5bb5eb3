// Classifies each argument, and prints the answers as they come.
// The ids follow from the text, so a second run picks up the first one's answers.
import { createHash } from "node:crypto";
import { Rewake } from "rewake";
import { z } from "zod";

const outputSchema = z.object({ mood: z.enum(["happy", "unhappy"]) });
const prompts = process.argv.slice(2).map((review) => {
  const id = `mood-${createHash("sha256").update(review).digest("hex")}`;
  return { review, text: `Classify this review: ${review}`, session: { id }, inputId: id };
});

for await (const result of new Rewake().batch(prompts, { outputSchema })) {
  const end = result.error ? { error: result.error.message } : { mood: result.output.mood };
  console.log(JSON.stringify({ text: result.item.review, ...end }));
  if (result.error) process.exitCode = 1;
}
