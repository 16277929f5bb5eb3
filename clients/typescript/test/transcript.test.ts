import assert from "node:assert/strict";
import { test } from "node:test";
import { create, type MessageInitShape } from "@bufbuild/protobuf";
import { getTextEncoding } from "@bufbuild/protobuf/wire";
import { Rewake, Transcript } from "rewake";
import { DeltaKind, DeltaSchema, EventSchema } from "rewake/v1";

test("making a client leaves protobuf's decoder alone", () => {
  const before = getTextEncoding();
  new Rewake();
  assert.equal(getTextEncoding(), before);
});

test("repeated, overlapping, missing, stale and late deltas leave the text once", () => {
  const transcript = new Transcript();
  const messageId = "m";
  const event = (init: MessageInitShape<typeof EventSchema>) => transcript.event(create(EventSchema, init));
  const delta = (attempt: number, offset: bigint, text: string) => {
    transcript.delta(create(DeltaSchema, { messageId, attempt, offset, text, kind: DeltaKind.TEXT }));
    return transcript.entries[0]?.text;
  };
  event({ kind: { case: "stepStarted", value: { messageId } } });
  assert.equal(delta(1, 0n, "é🌍"), "é🌍");
  assert.equal(delta(1, 0n, "é"), "é🌍");
  assert.equal(delta(1, 2n, "🌍a"), "é🌍a");
  assert.equal(delta(1, 8n, "gap"), "é🌍a");
  event({ kind: { case: "attemptEnded", value: { messageId, attempt: 1 } } });
  assert.equal(delta(1, 0n, "late"), "");
  event({ kind: { case: "stepRetried", value: { messageId, attempt: 2 } } });
  assert.equal(delta(1, 0n, "stale"), "");
  assert.equal(delta(2, 0n, "ne"), "ne");
  event({
    kind: {
      case: "partFinished",
      value: { messageId, attempt: 2, part: { kind: { case: "text", value: "new" } } },
    },
  });
  assert.equal(delta(2, 2n, "w"), "new");
  event({ kind: { case: "stepEnded", value: { messageId } } });
  assert.equal(transcript.entries[0]?.text, "new");
});
