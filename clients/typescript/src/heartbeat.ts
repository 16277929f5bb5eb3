import type { Stub } from "./connection.js";

export interface Claim {
  requestId: string;
  claimId: string;
  leaseMs: number;
  renewIntervalMs: number;
  /** Called when Rewake says that the claim is over. */
  onEnded: () => void;
}

const MAX_CLAIMS_PER_RENEWAL = 1000;
/** Leaves time for further tries within a lease when one gets no answer. */
const RENEWAL_SHARE_OF_LEASE = 1 / 3;

/** Renews all of a client's claims together. It has no timer while there are none. */
export class Heartbeat {
  readonly #stub: Stub;
  readonly #claims = new Map<string, Claim>();
  #next: ReturnType<typeof setTimeout> | "renewing" | undefined;

  constructor(stub: Stub) {
    this.#stub = stub;
  }

  add(claim: Claim): void {
    this.#claims.set(claim.claimId, claim);
    this.#schedule();
  }

  remove(claimId: string): void {
    this.#claims.delete(claimId);
    if (this.#claims.size > 0 || this.#next === "renewing") return;
    clearTimeout(this.#next);
    this.#next = undefined;
  }

  clear(): void {
    for (const claimId of this.#claims.keys()) this.remove(claimId);
  }

  #schedule(): void {
    if (this.#next !== undefined || this.#claims.size === 0) return;
    this.#next = setTimeout(() => void this.#beat(), this.#least("renewIntervalMs"));
  }

  async #beat(): Promise<void> {
    this.#next = "renewing";
    const timeoutMs = Math.ceil(this.#least("leaseMs") * RENEWAL_SHARE_OF_LEASE);
    const refs = Array.from(this.#claims.values(), ({ requestId, claimId }) => ({ requestId, claimId }));
    const renewals = [];
    while (refs.length > 0) renewals.push(this.#renew(refs.splice(0, MAX_CLAIMS_PER_RENEWAL), timeoutMs));
    // The next beat is the retry. A failure that lasts is reported when the call's reply meets it too.
    await Promise.allSettled(renewals);
    this.#next = undefined;
    this.#schedule();
  }

  async #renew(claims: Pick<Claim, "requestId" | "claimId">[], timeoutMs: number): Promise<void> {
    const { ended } = await this.#stub.renewClaims({ claims }, { timeoutMs });
    for (const { claimId } of ended) {
      this.#claims.get(claimId)?.onEnded();
      this.remove(claimId);
    }
  }

  /** Processes may differ in their settings, so claims may too. */
  #least(field: "leaseMs" | "renewIntervalMs"): number {
    return [...this.#claims.values()].reduce((least, claim) => Math.min(least, claim[field]), Infinity);
  }
}
