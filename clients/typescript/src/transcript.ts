import {
  type Delta,
  DeltaKind,
  type Event,
  type InputAdmitted,
  type PartFinished,
  Source,
  type ToolCall,
} from "./v1.js";

/** A message as it stands now. A change makes a new object. */
export interface Entry {
  readonly id: string;
  readonly role: "user" | "assistant";
  /** For a user message: whether a client, recovery, validation or a task in the background wrote it. */
  readonly source: Source;
  readonly text: string;
  readonly reasoning: string;
  readonly toolCalls: readonly ToolCall[];
}

interface Piece {
  kind: DeltaKind;
  text: string;
  /** The UTF-8 bytes that have streamed. Unset once the part is finished. */
  bytes?: number;
}

const EMPTY = { source: Source.UNSPECIFIED, text: "", reasoning: "", toolCalls: [] };
const encoder = new TextEncoder();
const decoder = new TextDecoder("utf-8", { ignoreBOM: true });

/** Merges a subscription's events and deltas into messages. */
export class Transcript {
  #entries: readonly Entry[] = [];
  readonly #pending = new Map<string, InputAdmitted>();
  /** The newest assistant message. Its attempt is 0 while no deltas count. */
  #step = { id: "", attempt: 0, pieces: new Map<number, Piece>() };

  get entries(): readonly Entry[] {
    return this.#entries;
  }

  delta({ messageId, attempt, index, kind, offset, text }: Delta): void {
    if (messageId !== this.#step.id || attempt !== this.#step.attempt) return;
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

  event({ kind }: Event): void {
    switch (kind.case) {
      case "inputAdmitted":
        this.#pending.set(kind.value.inputId, kind.value);
        break;
      case "inputPromoted": {
        const { inputId: id } = kind.value;
        const input = this.#pending.get(id);
        if (input)
          this.#add({ ...EMPTY, id, role: "user", source: input.source, text: input.prompt?.text ?? "" });
        this.#pending.delete(id);
        break;
      }
      case "inputCancelled":
        this.#pending.delete(kind.value.inputId);
        break;
      case "answerRejected":
        this.#add({
          ...EMPTY,
          id: kind.value.messageId,
          role: "user",
          source: Source.VALIDATION,
          text: kind.value.text,
        });
        break;
      case "stepStarted":
        this.#retract(0);
        this.#step = { id: kind.value.messageId, attempt: 1, pieces: new Map() };
        this.#add({ ...EMPTY, id: kind.value.messageId, role: "assistant" });
        break;
      case "stepRetried":
        this.#retract(kind.value.attempt);
        break;
      case "attemptEnded":
      case "stepEnded":
      case "forked":
        this.#retract(0);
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

  #finish({ messageId, index, part }: PartFinished): void {
    if (messageId !== this.#step.id || !part) return;
    const { kind } = part;
    if (kind.case === "toolCall") {
      this.#change(({ toolCalls }) => ({ toolCalls: [...toolCalls, kind.value] }));
    } else if (kind.case) {
      this.#step.pieces.set(index, {
        kind: kind.case === "text" ? DeltaKind.TEXT : DeltaKind.REASONING,
        text: kind.value,
      });
      this.#render();
    }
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

  #add(entry: Entry): void {
    this.#entries = [...this.#entries, entry];
  }

  #change(change: (entry: Entry) => Partial<Entry>): void {
    const index = this.#entries.findLastIndex(({ id, role }) => role === "assistant" && id === this.#step.id);
    const entry = this.#entries[index];
    if (entry) this.#entries = this.#entries.with(index, { ...entry, ...change(entry) });
  }
}
