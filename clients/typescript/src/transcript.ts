import { type Timestamp, timestampDate } from "@bufbuild/protobuf/wkt";
import {
  type Delivery,
  type Delta,
  DeltaKind,
  type Event,
  type File,
  type Input,
  InputState,
  type Message,
  type Part,
  type PartFinished,
  type Prompt,
  Source,
  StepState,
  type ToolCall,
} from "./v1.js";

/** A message as it stands now. A change makes a new object. */
export interface Entry {
  readonly id: string;
  /** The position in the log of the event that made it a message. */
  readonly seq: bigint;
  readonly createTime: Date;
  readonly role: "user" | "assistant";
  /** For a user message: whether a client, recovery, validation or a task in the background wrote it. */
  readonly source: Source;
  readonly text: string;
  /** A user message's files. `Session.readAttachment` gives the content of one that has an `attachmentId`. */
  readonly files: readonly File[];
  readonly reasoning: string;
  readonly toolCalls: readonly ToolCall[];
}

/** An input that Rewake has recorded and the model has not seen. */
export interface PendingInput extends Pick<Entry, "id" | "createTime" | "source" | "text" | "files"> {
  /** `ARMED` will run, `HELD` was sent with `resume: false`, and `DISARMED` was stopped by an interrupt. */
  readonly state: InputState;
  readonly delivery: Delivery;
}

interface Step {
  id: string;
  /** Whose deltas count: 0 for none, and undefined for any, in a step that was joined in its middle. */
  attempt: number | undefined;
  pieces: Map<number, Piece>;
}

interface Piece {
  kind: DeltaKind;
  text: string;
  /** The UTF-8 bytes that have streamed. Unset once the part is finished. */
  bytes?: number;
}

const EMPTY = { source: Source.UNSPECIFIED, text: "", files: [], reasoning: "", toolCalls: [] };
const encoder = new TextEncoder();
const decoder = new TextDecoder("utf-8", { ignoreBOM: true });

/** Merges a subscription's events and deltas into messages. */
export class Transcript {
  #entries: readonly Entry[] = [];
  #pending: readonly PendingInput[] = [];
  /** The newest assistant message. */
  #step: Step = { id: "", attempt: 0, pieces: new Map() };
  #hasOpenStep = false;
  /** The least `seq` that an edit has dropped. A page that was on its way meanwhile may still have it. */
  #droppedFrom: bigint | undefined;

  get entries(): readonly Entry[] {
    return this.#entries;
  }

  get pending(): readonly PendingInput[] {
    return this.#pending;
  }

  get hasOpenStep(): boolean {
    return this.#hasOpenStep;
  }

  /** Takes listed messages, oldest first, from before all that it has. */
  prepend(messages: readonly Message[]): void {
    const kept = messages.filter(({ seq }) => this.#droppedFrom === undefined || seq < this.#droppedFrom);
    this.#entries = [...kept.flatMap(entriesOf), ...this.#entries];
    for (const { id, kind } of kept) {
      if (kind.case !== "assistant" || kind.value.state !== StepState.OPEN) continue;
      this.#open(id, undefined);
      kind.value.parts.forEach((part, index) => this.#keep(index, part));
    }
  }

  /** Takes a pending input from before the subscription. */
  input(input: Pick<Input, "id" | "createTime" | "prompt" | "source" | "state" | "delivery">): void {
    const { id, source, state, delivery } = input;
    const entry = { id, createTime: dateOf(input), source, state, delivery, ...contentOf(input.prompt) };
    this.#pending = [...this.#pending.filter((other) => other.id !== id), entry];
  }

  delta({ messageId, attempt, index, kind, offset, text }: Delta): void {
    if (messageId !== this.#step.id || attempt !== (this.#step.attempt ?? attempt)) return;
    const piece = this.#step.pieces.get(index) ?? { kind, text: "", bytes: 0 };
    if (piece.bytes === undefined) return;
    // A new stream starts each part again, so a delta may overlap what is known.
    const known = piece.bytes - Number(offset);
    const bytes = encoder.encode(text);
    if (known < 0 || known >= bytes.length) return;
    const added = bytes.subarray(known);
    this.#step.pieces.set(index, {
      kind,
      text: piece.text + decoder.decode(added),
      bytes: piece.bytes + added.length,
    });
    this.#render();
  }

  event(event: Event): void {
    const { seq, createTime, kind } = event;
    const add = (id: string, role: Entry["role"], content: Partial<Entry> = {}) => {
      this.#entries = [...this.#entries, { ...EMPTY, id, seq, createTime: dateOf(event), role, ...content }];
    };
    switch (kind.case) {
      case "inputAdmitted": {
        const state = kind.value.armed ? InputState.ARMED : InputState.HELD;
        this.input({ ...kind.value, id: kind.value.inputId, createTime, state });
        break;
      }
      case "inputArmed":
        this.#setState([kind.value.inputId], InputState.ARMED);
        break;
      case "resumed":
        this.#setState(kind.value.inputIds, InputState.ARMED);
        break;
      case "interruptRequested":
        this.#setState(kind.value.inputIds, InputState.DISARMED);
        break;
      case "inputPromoted": {
        const input = this.#take(kind.value.inputId);
        if (input) add(input.id, "user", { source: input.source, text: input.text, files: input.files });
        break;
      }
      case "inputCancelled":
        this.#take(kind.value.inputId);
        break;
      case "answerRejected":
        add(kind.value.messageId, "user", { source: Source.VALIDATION, text: kind.value.text });
        break;
      case "rewound": {
        const { fromSeq } = kind.value;
        this.#close();
        this.#entries = this.#entries.filter((entry) => entry.seq < fromSeq);
        if (this.#droppedFrom === undefined || fromSeq < this.#droppedFrom) this.#droppedFrom = fromSeq;
        break;
      }
      case "stepStarted":
        this.#retract(0);
        this.#open(kind.value.messageId, 1);
        add(kind.value.messageId, "assistant");
        break;
      case "stepRetried":
        this.#retract(kind.value.attempt);
        break;
      case "attemptEnded":
        this.#retract(0);
        break;
      case "stepEnded":
        this.#close();
        break;
      case "forked":
        this.#close();
        this.#pending = [];
        break;
      case "partFinished":
        this.#finish(kind.value);
        break;
      case "toolCallFinished": {
        const { callId, result } = kind.value;
        this.#change(({ toolCalls }) => ({
          toolCalls: toolCalls.map((call) => (call.id === callId ? { ...call, result } : call)),
        }));
        break;
      }
    }
  }

  #take(inputId: string): PendingInput | undefined {
    const input = this.#pending.find(({ id }) => id === inputId);
    this.#pending = this.#pending.filter((other) => other !== input);
    return input;
  }

  #setState(ids: string[], state: InputState): void {
    this.#pending = this.#pending.map((input) => (ids.includes(input.id) ? { ...input, state } : input));
  }

  #open(id: string, attempt: Step["attempt"]): void {
    this.#step = { id, attempt, pieces: new Map() };
    this.#hasOpenStep = true;
  }

  #close(): void {
    this.#retract(0);
    this.#hasOpenStep = false;
  }

  #finish({ messageId, index, part }: PartFinished): void {
    if (messageId !== this.#step.id || !part) return;
    const { kind } = part;
    if (kind.case === "toolCall")
      this.#change(({ toolCalls }) => ({ toolCalls: [...toolCalls, kind.value] }));
    this.#keep(index, part);
    this.#render();
  }

  #keep(index: number, { kind }: Part): void {
    if (kind.case === "text") this.#step.pieces.set(index, { kind: DeltaKind.TEXT, text: kind.value });
    if (kind.case === "reasoning")
      this.#step.pieces.set(index, { kind: DeltaKind.REASONING, text: kind.value });
  }

  #retract(nextAttempt: number): void {
    this.#step.attempt = nextAttempt;
    for (const [index, piece] of this.#step.pieces) {
      if (piece.bytes !== undefined) this.#step.pieces.delete(index);
    }
    this.#render();
  }

  #render(): void {
    const pieces = [...this.#step.pieces].sort(([a], [b]) => a - b);
    const join = (kind: DeltaKind) =>
      pieces.reduce((all, [, piece]) => (piece.kind === kind ? all + piece.text : all), "");
    this.#change(() => ({ text: join(DeltaKind.TEXT), reasoning: join(DeltaKind.REASONING) }));
  }

  #change(change: (entry: Entry) => Partial<Entry>): void {
    const index = this.#entries.findLastIndex(({ id, role }) => role === "assistant" && id === this.#step.id);
    const entry = this.#entries[index];
    if (entry) this.#entries = this.#entries.with(index, { ...entry, ...change(entry) });
  }
}

export function textOf(parts: Part[], which: "text" | "reasoning"): string {
  return parts.map(({ kind }) => (kind.case === which ? kind.value : "")).join("");
}

/** None for a summary or a system message. */
function entriesOf(message: Message): Entry[] {
  const { id, seq, kind } = message;
  const entry = { ...EMPTY, id, seq, createTime: dateOf(message) };
  if (kind.case === "user")
    return [{ ...entry, role: "user", source: kind.value.source, ...contentOf(kind.value.prompt) }];
  if (kind.case !== "assistant") return [];
  const { parts } = kind.value;
  const [text, reasoning] = [textOf(parts, "text"), textOf(parts, "reasoning")];
  const toolCalls = parts.flatMap((part) => (part.kind.case === "toolCall" ? [part.kind.value] : []));
  return [{ ...entry, role: "assistant", text, reasoning, toolCalls }];
}

function contentOf(prompt: Prompt | undefined): Pick<Entry, "text" | "files"> {
  return { text: prompt?.text ?? "", files: prompt?.files ?? [] };
}

function dateOf({ createTime }: { createTime?: Timestamp }): Date {
  return createTime ? timestampDate(createTime) : new Date(0);
}
