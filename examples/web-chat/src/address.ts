// The open chat's id is in the page's address, so that a reload comes back to it.
import { generateId } from "ai";

export function addressOf(id = generateId()): string {
  return `#chat=${encodeURIComponent(id)}`;
}

/** Starts a new chat if the address names none. */
export function chatInAddress(): string {
  const id = new URLSearchParams(location.hash.slice(1)).get("chat") || generateId();
  history.replaceState(null, "", addressOf(id));
  return id;
}
