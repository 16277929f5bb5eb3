import { type Error as Failure, type Event, type Request, RequestKind, type TaskWaits } from "./v1.js";

/** What the sessions below one wait for, as its own log tells. */
export class Tasks {
  /** By the task's call. */
  readonly #waits = new Map<string, TaskWaits>();
  /** Requests that an event before the reader's cursor may have named. */
  readonly #inherited = new Set<string>();

  get overBudget(): Failure | undefined {
    for (const { overBudget } of this.#waits.values()) if (overBudget) return overBudget;
    return undefined;
  }

  /** Says whether the children's requests may have changed. */
  event({ kind }: Event): boolean {
    if (kind.case === "forked") this.#waits.clear();
    if (kind.case === "taskEnded")
      return this.#waits.delete(kind.value.task?.callId ?? "") || this.#inherited.size > 0;
    if (kind.case !== "taskWaits") return false;
    this.#waits.set(kind.value.callId, kind.value);
    for (const id of kind.value.requestIds) this.#inherited.delete(id);
    return true;
  }

  inherit(request: Request): void {
    const needsPerson = request.kind === RequestKind.APPROVAL || request.kind === RequestKind.QUESTION;
    if (needsPerson && !this.waitsFor(request)) this.#inherited.add(request.id);
  }

  /** That a child's request is open is not enough: it outlasts a cancelled task, and no event tells of its end. */
  waitsFor({ id }: Request): boolean {
    return this.#inherited.has(id) || [...this.#waits.values()].some((task) => task.requestIds.includes(id));
  }
}
