import { BinaryReader } from "@bufbuild/protobuf/wire";
import { Code, ConnectError } from "@connectrpc/connect";
import { ErrorReason, Outcome, type Request } from "./v1.js";

/** A call or a turn failed. */
export class RewakeError extends Error {
  override name = "RewakeError";
  /** `UNSPECIFIED` if Rewake gave none, as when it was not reached, or one that this client does not know. */
  readonly reason: ErrorReason;

  constructor(message: string, reason: ErrorReason, options?: ErrorOptions) {
    super(message, options);
    this.reason = reason;
  }
}

/** A call was refused, or Rewake could not be reached in time. */
export class CallError extends RewakeError {
  override name = "CallError";
  readonly code: Code;

  constructor(error: unknown) {
    const cause = ConnectError.from(error);
    super(cause.rawMessage, reasonOf(cause), { cause });
    this.code = cause.code;
  }
}

/** A call was refused because a budget is spent. The message names the budget. */
export class BudgetError extends CallError {
  override name = "BudgetError";
}

/** An input ended without an answer. */
export class TurnError extends RewakeError {
  override name = "TurnError";
  readonly outcome: Outcome;

  constructor(outcome: Outcome, error?: { message: string; reason: ErrorReason }) {
    super(error?.message ?? "the turn ended without an answer", error?.reason ?? ErrorReason.UNSPECIFIED);
    this.outcome = outcome;
  }
}

/** A prompt of a batch waits for replies that no handler gave. Its turn goes on once they come. */
export class ReplyNeededError extends TurnError {
  override name = "ReplyNeededError";
  readonly requests: readonly Request[];

  constructor(requests: Request[]) {
    super(Outcome.NEEDS_REPLY, { message: "the turn waits for a reply", reason: ErrorReason.UNSPECIFIED });
    this.requests = requests;
  }
}

export function cancelled(): TurnError {
  return new TurnError(Outcome.CANCELLED, {
    reason: ErrorReason.UNSPECIFIED,
    message: "the input was cancelled",
  });
}

export function quarantined(message: string): TurnError {
  return new TurnError(Outcome.QUARANTINED, { reason: ErrorReason.SESSION_QUARANTINED, message });
}

export function hasReason(error: unknown, reasons: ErrorReason[]): error is CallError {
  return error instanceof CallError && reasons.includes(error.reason);
}

function reasonOf(error: ConnectError): ErrorReason {
  for (const detail of error.details) {
    if (!("type" in detail) || detail.type !== "google.rpc.ErrorInfo") continue;
    // Fields 1 and 2 are all that is needed of Google's protos.
    const reader = new BinaryReader(detail.value);
    let [reason, domain] = ["", ""];
    while (reader.pos < reader.len) {
      const [field, type] = reader.tag();
      if (field === 1) reason = reader.string();
      else if (field === 2) domain = reader.string();
      else reader.skip(type);
    }
    const known = (ErrorReason as Record<string, unknown>)[reason];
    if (domain === "rewake" && typeof known === "number")
      return ErrorReason[reason as keyof typeof ErrorReason];
  }
  return ErrorReason.UNSPECIFIED;
}

const PASSING = [
  ErrorReason.DATABASE_UNAVAILABLE,
  ErrorReason.SHUTTING_DOWN,
  ErrorReason.RATE_LIMITED,
  ErrorReason.UPGRADE_UNDER_WAY,
  ErrorReason.ISSUER_UNAVAILABLE,
];
/** Connect reports a broken connection under any of these, depending on the moment and the platform. */
const BROKEN = [
  Code.Unavailable,
  Code.Aborted,
  Code.Canceled,
  Code.Unknown,
  Code.Internal,
  Code.DeadlineExceeded,
  Code.DataLoss,
];

/** Whether the same call may succeed later. */
export function isTransient(error: CallError): boolean {
  if (error.reason !== ErrorReason.UNSPECIFIED) return PASSING.includes(error.reason);
  for (let cause = error.cause; cause instanceof Error; cause = cause.cause) {
    if ("code" in cause && /CERT|UNABLE_TO_VERIFY|^ERR_SSL/.test(String(cause.code))) return false;
  }
  if (error.message.startsWith("serialize binary")) return false;
  return BROKEN.includes(error.code) || error.message.startsWith("protocol error");
}
