import type { Abortable, Connection } from "./connection.js";
import { hasReason } from "./errors.js";
import {
  type Error as Failure,
  ErrorReason,
  type Event,
  type Request,
  RequestKind,
  type TaskWaits,
} from "./v1.js";

/** What the sessions below one wait for, as its own log tells. */
export class Tasks {
  readonly #connection: Connection;
  readonly #sessionId: string;
  /** By the task's call. */
  readonly #waits = new Map<string, TaskWaits>();
  /** Requests that an event before the reader's cursor may have named, each with the child that it is below. */
  readonly #inherited = new Map<string, string>();
  /** The children whose tasks have ended since the cursor. */
  readonly #ended = new Set<string>();
  #inheritedOverBudget: Failure | undefined;

  /** `overBudget` is what stopped a child before the reader's cursor. */
  constructor(connection: Connection, sessionId: string, overBudget: Failure | undefined) {
    this.#connection = connection;
    this.#sessionId = sessionId;
    this.#inheritedOverBudget = overBudget;
  }

  get overBudget(): Failure | undefined {
    for (const { overBudget } of this.#waits.values()) if (overBudget) return overBudget;
    return this.#inheritedOverBudget;
  }

  /** Says whether the children's requests may have changed. */
  event({ kind }: Event): boolean {
    if (kind.case !== "taskEnded" && kind.case !== "taskWaits") return false;
    this.#inheritedOverBudget = undefined;
    if (kind.case === "taskEnded") {
      this.#ended.add(kind.value.task?.childSessionId ?? "");
      return this.#waits.delete(kind.value.task?.callId ?? "") || this.#inherited.size > 0;
    }
    this.#waits.set(kind.value.callId, kind.value);
    return true;
  }

  async inherit(request: Request, options: Abortable): Promise<void> {
    const needsPerson = request.kind === RequestKind.APPROVAL || request.kind === RequestKind.QUESTION;
    if (!needsPerson || this.waitsFor(request)) return;
    try {
      this.#inherited.set(request.id, await this.#childAbove(request.sessionId, options));
    } catch (error) {
      if (!hasReason(error, [ErrorReason.SESSION_NOT_FOUND])) throw error;
    }
  }

  /** That a child's request is open is not enough: it outlasts a cancelled task, and no event tells of its end. */
  waitsFor({ id }: Request): boolean {
    const child = this.#inherited.get(id);
    if (child !== undefined && !this.#ended.has(child)) return true;
    return [...this.#waits.values()].some((task) => task.requestIds.includes(id));
  }

  async #childAbove(sessionId: string, options: Abortable): Promise<string> {
    const { caller } = await this.#connection.call(
      (stub, call) => stub.getSession({ sessionId }, call),
      options,
    );
    return caller && caller.sessionId !== this.#sessionId
      ? this.#childAbove(caller.sessionId, options)
      : sessionId;
  }
}
