import { durationMs } from "@bufbuild/protobuf/wkt";
import { type Connection, newId } from "./connection.js";
import { hasReason } from "./errors.js";
import { Heartbeat } from "./heartbeat.js";
import { replyKind } from "./requests.js";
import { runTool, type Tool } from "./tools.js";
import { ErrorReason } from "./v1.js";

/** A claim whose acknowledgement is lost must be asked for again well within its lease. */
const CLAIM_TIMEOUT_MS = 5000;
/** Longer than the default lease. A claim's own is not known until it is acknowledged. */
const CLAIM_PATIENCE_MS = 30_000;

/** The call is over, or is somebody else's. */
const NOT_OURS = [
  ErrorReason.CALL_CLAIMED,
  ErrorReason.CLAIM_LOST,
  ErrorReason.REPLY_CONFLICT,
  ErrorReason.REQUEST_CLOSED,
  ErrorReason.REQUEST_NOT_FOUND,
  ErrorReason.SESSION_NOT_FOUND,
  ErrorReason.SESSION_QUARANTINED,
];

interface Ids {
  sessionId: string;
  requestId: string;
}

/** Runs a client's tool calls, each under a claim, so that nobody else runs them. */
export class Calls {
  readonly #connection: Connection;
  readonly #heartbeat: Heartbeat;
  /** Names this process in the sessions' logs. */
  readonly #claimant: string;

  constructor(connection: Connection, claimant: string) {
    this.#connection = connection;
    this.#heartbeat = new Heartbeat(connection.stub);
    this.#claimant = claimant;
  }

  /** Lets the claims lapse. */
  close(): void {
    this.#heartbeat.clear();
  }

  /** Claims the call, runs it and replies, or does nothing. `closed` tells of its end before the heartbeat can. */
  async run({ sessionId, requestId }: Ids, tool: Tool, closed?: AbortSignal): Promise<void> {
    const claimId = newId("clm");
    try {
      await this.#run({ sessionId, requestId, claimId }, tool, closed);
    } catch (error) {
      if (!closed?.aborted && !hasReason(error, NOT_OURS)) throw error;
    } finally {
      this.#heartbeat.remove(claimId);
    }
  }

  async #run(ids: Ids & { claimId: string }, tool: Tool, closed?: AbortSignal): Promise<void> {
    const claim = { ...ids, idempotent: tool.idempotent, worker: this.#claimant };
    const { request, subject, context, traceParent, lease, renewInterval } = await this.#connection.call(
      (stub, call) => stub.claimCall(claim, { ...call, timeoutMs: CLAIM_TIMEOUT_MS }),
      { signal: closed, patienceMs: CLAIM_PATIENCE_MS },
    );
    if (!request || !lease || !renewInterval)
      throw new Error("a claim came without its request or its lease");
    closed?.throwIfAborted();

    const running = new AbortController();
    let hasReturned = false;
    // The function's own reply ends the claim too, which must not look like a cancellation.
    const onEnded = () => {
      if (!hasReturned) running.abort();
    };
    const leaseMs = durationMs(lease);
    closed?.addEventListener("abort", onEnded);
    this.#heartbeat.add({ ...ids, leaseMs, renewIntervalMs: durationMs(renewInterval), onEnded });
    const unlink = this.#connection.link(running);
    const result = await runTool(tool, {
      request,
      sessionId: request.sessionId,
      subject,
      context,
      callId: request.callId,
      traceparent: traceParent,
      signal: running.signal,
    });
    hasReturned = true;
    unlink();
    if (running.signal.aborted) return;

    const reply = { ...ids, reply: { kind: replyKind(result) } };
    await this.#connection.call((stub, call) => stub.reply(reply, call), {
      patienceMs: leaseMs,
      waitsForRoom: true,
    });
  }
}
