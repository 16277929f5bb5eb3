/** Wakes one waiter. A ring while nobody waits ends the next wait at once. */
export class Bell {
  #hasRung = false;
  #wake: (() => void) | undefined;

  ring(): void {
    this.#hasRung = true;
    this.#wake?.();
  }

  async wait(timeoutMs?: number): Promise<void> {
    if (!this.#hasRung) {
      const timer = timeoutMs === undefined ? undefined : setTimeout(() => this.ring(), timeoutMs);
      await new Promise<void>((resolve) => (this.#wake = resolve));
      clearTimeout(timer);
    }
    this.#hasRung = false;
  }
}
