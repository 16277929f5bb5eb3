import type { Abortable } from "./connection.js";
import { cancelled, TurnError } from "./errors.js";
import type { Followed } from "./follow.js";
import { isFinal } from "./inputs.js";
import { parse, type Schema } from "./schema.js";
import type { Session } from "./session.js";
import { type Entry, textOf, Transcript } from "./transcript.js";
import {
  type Error as Failure,
  ErrorReason,
  type Message,
  type Outage,
  Outcome,
  type Request,
} from "./v1.js";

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

const BETWEEN_MESSAGES = "\n\n";

/** An input that Rewake has recorded. Each way of reading it starts at its beginning, and serves requests. */
export class Turn<Output = undefined> implements AsyncIterable<TurnUpdate> {
  readonly session: Session;
  readonly inputId: string;
  readonly #follow: (options: Abortable) => AsyncIterable<Followed>;
  readonly #schema: Schema<Output> | undefined;

  constructor(
    session: Session,
    inputId: string,
    follow: (options: Abortable) => AsyncIterable<Followed>,
    schema?: Schema<Output>,
  ) {
    this.session = session;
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

  async *#read(options: Abortable = {}): AsyncGenerator<TurnUpdate, Message | undefined> {
    const transcript = new Transcript();
    let isPromoted = false;
    for await (const { item, requests, outage, overBudget } of this.#follow(options)) {
      if (item.case === "delta") transcript.delta(item.value);
      if (item.case === "event") {
        const { kind } = item.value;
        if (kind.case === "inputPromoted" && kind.value.inputId === this.inputId) isPromoted = true;
        if (isPromoted) transcript.event(item.value);
      }
      if (item.case === "outcome" && isFinal(item.value)) {
        const { outcome, error, message } = item.value;
        if (outcome === Outcome.ANSWERED) return message;
        throw outcome === Outcome.CANCELLED ? cancelled() : new TurnError(outcome, error);
      }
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
    throw new Error("a turn ended without an outcome");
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

/** The text, or the value if there is a schema. */
export async function answerOf<Output>(
  turn: Turn<Output>,
  options: Abortable & { outputSchema?: unknown },
): Promise<Output> {
  const result = await turn.result(options);
  return options.outputSchema ? result.output : (result.text as Output);
}

export async function resultOf<Output>(
  answer: Message | undefined,
  schema: Schema<Output> = {},
): Promise<TurnResult<Output>> {
  if (answer?.kind.case !== "assistant") throw new Error("an answer is not the model's message");
  const { parts, structuredOutput: json } = answer.kind.value;
  const [text, messageId] = [textOf(parts, "text"), answer.id];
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
