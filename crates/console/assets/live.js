// Keeps a page current from its stream of updates.
//
// The model's text streams into the element whose `data-draft` names its message and attempt.

import { Attention, scrollToEnd } from "./attention.js";
import { morphChildren } from "./morph.js";
import { localiseTimes, part } from "./page.js";

const RETRY_MS = 1000;
/** The server sends something far more often, so a stream that is silent for this long is dead. */
const SILENCE_MS = 45_000;
const WAIT_FOR_CLICK_MS = 100;

/** @typedef {{draft: string, index: number, kind: string, starts: boolean, text: string}} Delta */
/** @typedef {{title: string, html: string}} Rendering */

/** @returns {(() => void) | undefined} For a live page, a function that brings it up to date at once. */
export function keepCurrent() {
  const [arrival] = /** @type {PerformanceNavigationTiming[]} */ (performance.getEntriesByType("navigation"));
  const hasPlace = location.hash !== "" || arrival?.type === "back_forward";
  if (document.querySelector("[data-follow]") && !hasPlace) scrollToEnd();
  if (!part("main").hasAttribute("data-updates")) return undefined;
  const page = new LivePage(part("main"));
  return () => page.connect();
}

class LivePage {
  /** @type {EventSource | undefined} */
  #source;
  #html = "";
  #draft = { name: "", parts: /** @type {Map<number, Delta>} */ (new Map()) };
  #timers = { connect: 0, render: 0, paint: 0 };
  #main;
  #attention;

  /** @param {HTMLElement} main */
  constructor(main) {
    this.#main = main;
    this.#attention = new Attention(main);
    // A browser has only six connections for all its tabs.
    document.addEventListener("visibilitychange", () => this.connect());
    part("catch-up").addEventListener("click", () => {
      this.#render(true);
      main.focus({ preventScroll: true });
    });
    this.connect();
  }

  connect() {
    this.#disconnect();
    if (document.hidden) return;
    const source = (this.#source = new EventSource(location.pathname + location.search));
    this.#connectIn(SILENCE_MS);
    source.addEventListener("page", (event) => {
      this.#connectIn(SILENCE_MS);
      part("offline").hidden = true;
      const rendering = /** @type {Rendering | null} */ (payload(event));
      if (rendering) this.#receive(rendering);
    });
    source.addEventListener("delta", (event) => this.#addDelta(/** @type {Delta} */ (payload(event))));
    source.addEventListener("problem", (event) => {
      this.#connectIn(SILENCE_MS);
      const problem = /** @type {{message: string, final: boolean}} */ (payload(event));
      this.#showOffline(`This page is ${problem.final ? "no longer" : "not"} current. ${problem.message}`);
      if (problem.final) this.#disconnect();
    });
    source.addEventListener("error", () => {
      if (part("offline").hidden) this.#showOffline("Reconnecting…");
      source.close();
      this.#connectIn(RETRY_MS);
    });
  }

  #disconnect() {
    this.#source?.close();
    clearTimeout(this.#timers.connect);
  }

  /** @param {number} delayMs */
  #connectIn(delayMs) {
    clearTimeout(this.#timers.connect);
    this.#timers.connect = setTimeout(() => this.connect(), delayMs);
  }

  /** Whether this page only says that a service is away. */
  get #isStandIn() {
    return this.#main.dataset.updates === "reload";
  }

  /** @param {string} text */
  #showOffline(text) {
    const offline = part("offline");
    offline.hidden = this.#isStandIn;
    // A screen reader would say it again.
    if (offline.textContent !== text) offline.textContent = text;
  }

  /** @param {Rendering} rendering */
  #receive({ title, html }) {
    if (this.#isStandIn) {
      location.reload();
      return;
    }
    document.title = title;
    this.#html = html;
    this.#render(false);
  }

  /** @param {boolean} isAskedFor */
  #render(isAskedFor) {
    clearTimeout(this.#timers.render);
    if (!isAskedFor && this.#attention.isAiming) {
      this.#timers.render = setTimeout(() => this.#render(false), WAIT_FOR_CLICK_MS);
      return;
    }
    const fresh = document.createElement("template");
    fresh.innerHTML = this.#html;
    localiseTimes(fresh.content);
    this.#attention.around(() => {
      part("catch-up").hidden = !morphChildren(this.#main, fresh.content, isAskedFor);
      this.#paintDraft();
    });
  }

  /** @param {Delta} delta */
  #addDelta(delta) {
    if (delta.draft !== this.#draft.name) this.#draft = { name: delta.draft, parts: new Map() };
    const before = delta.starts ? "" : (this.#draft.parts.get(delta.index)?.text ?? "");
    this.#draft.parts.set(delta.index, { ...delta, text: before + delta.text });
    cancelAnimationFrame(this.#timers.paint);
    this.#timers.paint = requestAnimationFrame(() => this.#attention.around(() => this.#paintDraft()));
  }

  #paintDraft() {
    const container = this.#main.querySelector(`[data-draft="${CSS.escape(this.#draft.name)}"]`);
    if (!container) return;
    for (const [at, { kind, text }] of [...this.#draft.parts.values()].entries()) {
      const element = container.children[at] ?? container.appendChild(document.createElement("div"));
      element.className = `draft ${kind}`;
      const shown = /** @type {Text} */ (element.firstChild ?? element.appendChild(new Text()));
      if (text.startsWith(shown.data)) shown.appendData(text.slice(shown.length));
      // After a reconnection the text comes again from its start.
      else if (!shown.data.startsWith(text)) shown.data = text;
    }
  }
}

/**
 * @param {MessageEvent} event
 * @returns {unknown}
 */
function payload(event) {
  return JSON.parse(String(event.data));
}
