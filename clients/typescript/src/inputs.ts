import type { MessageInitShape } from "@bufbuild/protobuf";
import {
  type Abortable,
  actorHeader,
  type CallOptions,
  type Connection,
  forwardAbort,
  heartbeatOf,
  type Item,
  newId,
  type Stub,
} from "./connection.js";
import { hasReason } from "./errors.js";
import { schemaText } from "./schema.js";
import type { PromptOptions } from "./session.js";
import * as v1 from "./v1.js";

export interface Submission {
  prompt: ReturnType<typeof promptRequest> & { replacesMessageId?: string };
  create?: MessageInitShape<typeof v1.CreateSessionRequestSchema>;
}

/** An input that Rewake has recorded, and the way to read all that follows from it. */
export interface Admitted {
  receipt: Receipt;
  items: (options: Abortable) => AsyncIterable<Item>;
}

type Receipt = Pick<v1.PromptResponse, "inputId" | "admittedSeq" | "waitingOnRequestIds">;
type Open = (stub: Stub, closed: AbortSignal) => AsyncIterable<v1.SubscribeResponse>;

const UNTIL_OUTCOME = { deltas: true, untilOutcome: true, throughOutages: true };
/** A key without the scope `read`, or a caller with no stream to spare, may still prompt. */
const MAY_CONCERN_STREAM = [v1.ErrorReason.PERMISSION_DENIED, v1.ErrorReason.LIMIT_REACHED];

/** Without a text, it has no prompt. */
export function promptRequest(sessionId: string, text: string | undefined, options: PromptOptions<unknown>) {
  const { inputId, files, outputSchema: schema, delivery, resume, agentMentions, skills } = options;
  const prompt =
    text === undefined
      ? undefined
      : { text, files, agentMentions, skills, outputSchema: schema && schemaText(schema) };
  return { sessionId, inputId: inputId || newId("msg"), prompt, delivery, resume };
}

/** Records an input. The stream that did so goes to the first reader, if one comes at once. */
export async function submit(
  connection: Connection,
  { prompt, create }: Submission,
  options: CallOptions,
): Promise<Admitted> {
  const stop = new AbortController();
  const headers = actorHeader(options);
  const open: Open = (stub, signal) =>
    stub.promptAndSubscribe({ prompt, create, ...UNTIL_OUTCOME }, { signal, headers });
  const stream = untilOutcome(connection, prompt, open, stop);
  const unlink = forwardAbort(options.signal, stop);
  let first;
  try {
    first = (await stream.next()).value;
  } catch (error) {
    if (!hasReason(error, MAY_CONCERN_STREAM)) throw error;
    if (create) await connection.call((stub, call) => stub.createSession(create, call), options);
    const receipt = await connection.call((stub, call) => stub.prompt(prompt, call), options);
    return admitted(connection, prompt.sessionId, receipt);
  } finally {
    unlink();
  }

  let isSpare = true;
  // A stream that nobody reads would count against the limits, and keep the process alive.
  const timer = setTimeout(() => {
    isSpare = false;
    void stream.return();
  });
  if (first?.case !== "receipt") throw new Error("a prompt's stream began without a receipt");
  const later = admitted(connection, prompt.sessionId, first.value);
  async function* items(reading: Abortable) {
    if (!isSpare) {
      yield* later.items(reading);
      return;
    }
    isSpare = false;
    clearTimeout(timer);
    const unlink = forwardAbort(reading.signal, stop);
    try {
      yield* stream;
    } finally {
      unlink();
    }
  }
  return { ...later, items };
}

export function admitted(connection: Connection, sessionId: string, receipt: Receipt): Admitted {
  const ids = { sessionId, inputId: receipt.inputId };
  return { receipt, items: (options) => untilOutcome(connection, ids, receipt.admittedSeq - 1n, options) };
}

/** A reader waits on for a reply, and for a held input to be armed. */
export function isFinal({ outcome }: v1.WaitResponse): boolean {
  return outcome !== v1.Outcome.NEEDS_REPLY && outcome !== v1.Outcome.IDLE;
}

/** Starts after a cursor, or with the call that gives a receipt. It ends with a final outcome. */
async function* untilOutcome(
  connection: Connection,
  { sessionId, inputId }: { sessionId: string; inputId: string },
  start: bigint | Open,
  { signal }: Abortable,
): AsyncGenerator<Item, void> {
  let from = start;
  const open: Open = (stub, closed) =>
    typeof from === "bigint"
      ? stub.subscribe({ sessionId, inputId, afterSeq: from, ...UNTIL_OUTCOME }, { signal: closed })
      : from(stub, closed);
  const isLast = ({ kind }: v1.SubscribeResponse) => kind.case === "outcome";
  for (let isResumed = false; ; isResumed = true) {
    let last: Item | undefined;
    for await (const { kind } of connection.stream(open, heartbeatOf, { signal, isLast, isResumed })) {
      if (kind.case === "receipt") from = kind.value.admittedSeq - 1n;
      if (kind.case === "event") from = kind.value.seq;
      // Held until the stream has closed, since cancelling one can cost the connection.
      if (kind.case === "outcome") last = kind;
      else if (kind.case !== "heartbeat") yield kind;
    }
    if (last?.case !== "outcome" || typeof from !== "bigint") throw new Error("a stream had no outcome");
    yield last;
    if (isFinal(last.value)) return;

    // Asking again would give the same outcome at once, until something happens.
    const request = { sessionId, afterSeq: from, deltas: false };
    for await (const item of connection.subscribe(request, { signal, isResumed: true })) {
      if (item.case !== "event") continue;
      from = item.value.seq;
      yield item;
      break;
    }
  }
}
