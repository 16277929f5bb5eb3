import type { Abortable } from "./connection.js";
import { TurnError } from "./errors.js";
import type { Followed } from "./follow.js";
import { parse, type Schema } from "./schema.js";
import { type Entry, Transcript } from "./transcript.js";
import { type Error as Failure, ErrorReason, type Event, type Outage, Outcome, type Request } from "./v1.js";

export interface TurnUpdate {
  /** All that the model has said in the turn. It gets shorter when a retry or a crash withdraws text. */
  text: string;
  /** The turn's assistant messages. */
  messages: readonly Entry[];
  /** The open requests, children's too. One that is `claimed`, or of the kind `POOL_TOOL`, needs no reply. */
  requests: readonly Request[];
  /** Set while the turn waits for a provider that is down, or for a budget. It goes on by itself. */
  outage: Outage | undefined;
  /** Set while a spent budget stops the session or one below it. The message names the budget. */
  overBudget: Failure | undefined;
}

export interface TurnResult<Output> {
  /** The text of the turn's last message. */
  text: string;
  /** The answer as a value, if the prompt had a schema. */
  output: Output;
  messageId: string;
}

/** An answer whose JSON, if it has any, has yet to be parsed. */
export interface RawAnswer {
  text: string;
  json: string;
  messageId: string;
}

const BETWEEN_MESSAGES = "\n\n";

/** An input that Rewake has recorded. Each way of reading it starts at its beginning, and serves requests. */
export class Turn<Output = undefined> implements AsyncIterable<TurnUpdate> {
  readonly inputId: string;
  readonly #follow: (options: Abortable) => AsyncIterable<Followed>;
  readonly #schema: Schema<Output> | undefined;

  constructor(
    inputId: string,
    follow: (options: Abortable) => AsyncIterable<Followed>,
    schema?: Schema<Output>,
  ) {
    this.inputId = inputId;
    this.#follow = follow;
    this.#schema = schema;
  }

  [Symbol.asyncIterator](): AsyncIterator<TurnUpdate> {
    return this.updates();
  }

  /** Gives the turn as it stands after each change. Throws `TurnError` if it ends without an answer. */
  async *updates(options: Abortable = {}): AsyncGenerator<TurnUpdate, void> {
    yield* this.#read(options);
  }

  async *#read(options: Abortable = {}): AsyncGenerator<TurnUpdate, RawAnswer> {
    const transcript = new Transcript();
    let isPromoted = false;
    let stop: TurnError | undefined;
    let json = "";
    for await (const { item, isLive, requests, outage, overBudget } of this.#follow(options)) {
      if (item.case === "delta") transcript.delta(item.value);
      if (item.case === "event") {
        const { kind } = item.value;
        if (kind.case === "inputPromoted" && kind.value.inputId === this.inputId) isPromoted = true;
        if (isPromoted) transcript.event(item.value);
        if (kind.case === "stepEnded") json = kind.value.structuredOutput;
        if (kind.case === "turnEnded" && kind.value.inputIds.includes(this.inputId)) {
          const { outcome, error, messageId } = kind.value;
          if (outcome !== Outcome.ANSWERED) throw new TurnError(outcome, error);
          return { text: transcript.entries.find(({ id }) => id === messageId)?.text ?? "", json, messageId };
        }
        stop = stopAfter(item.value, this.inputId, stop);
      }
      // A stop in the history may have been undone since.
      if (stop && isLive) throw stop;
      const messages = transcript.entries.filter(({ role }) => role === "assistant");
      yield {
        text: messages
          .map(({ text }) => text)
          .filter(Boolean)
          .join(BETWEEN_MESSAGES),
        messages,
        requests,
        outage,
        overBudget,
      };
    }
    throw new Error("a subscription ended without an error");
  }

  /**
   * Gives text for an output that cannot take anything back. If withdrawn text is repeated, it is not given
   * twice. If it is replaced, the new text follows on a new line, from the start of the line that differs.
   */
  async *chunks(options?: Abortable): AsyncGenerator<string, void> {
    let [shown, text] = ["", ""];
    for await ({ text } of this.updates(options)) {
      if (shown.startsWith(text)) continue;
      yield continuation(shown, text);
      shown = text;
    }
    if (text !== shown) yield continuation(shown, text);
  }

  /** Waits for the answer. Throws `TurnError` if there is none. */
  async result(options?: Abortable): Promise<TurnResult<Output>> {
    const updates = this.#read(options);
    let next = await updates.next();
    while (!next.done) next = await updates.next();
    return resultOf(next.value, this.#schema);
  }
}

export async function resultOf<Output>(
  { text, json, messageId }: RawAnswer,
  schema: Schema<Output> = {},
): Promise<TurnResult<Output>> {
  try {
    return { text, messageId, output: (json ? await parse(schema, json) : undefined) as Output };
  } catch (error) {
    throw new TurnError(Outcome.FAILED, {
      reason: ErrorReason.INVALID_OUTPUT,
      message: `the answer does not match the schema: ${String(error)}`,
    });
  }
}

function continuation(shown: string, text: string): string {
  if (text.startsWith(shown)) return text.slice(shown.length);
  let same = 0;
  while (same < text.length && shown[same] === text[same]) same++;
  return `\n${text.slice(text.slice(0, same).lastIndexOf("\n") + 1)}`;
}

/** Why the input cannot go on although no turn has ended it, given why it could not before this event. */
function stopAfter({ kind }: Event, inputId: string, before?: TurnError): TurnError | undefined {
  if (kind.case === "inputCancelled" && kind.value.inputId === inputId) return cancelled();
  if (kind.case === "interruptRequested" && kind.value.inputIds.includes(inputId))
    return disarmed(kind.value.declined ? ErrorReason.DECLINED : ErrorReason.INTERRUPTED);
  if (kind.case === "resumed" && kind.value.inputIds.includes(inputId)) return undefined;
  if (kind.case === "quarantined") return before ?? quarantined(kind.value.reason);
  return kind.case === "quarantineLifted" && before?.outcome === Outcome.QUARANTINED ? undefined : before;
}

export function cancelled(): TurnError {
  return new TurnError(Outcome.CANCELLED, {
    reason: ErrorReason.UNSPECIFIED,
    message: "the input was cancelled",
  });
}

export function disarmed(reason: ErrorReason): TurnError {
  return new TurnError(Outcome.INTERRUPTED, { reason, message: "the input was stopped before it ran" });
}

export function quarantined(message: string): TurnError {
  return new TurnError(Outcome.QUARANTINED, { reason: ErrorReason.SESSION_QUARANTINED, message });
}
