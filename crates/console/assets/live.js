// Keeps a page current from its stream of updates, without moving what someone reads or is about to click.
//
// A page with a `data-follow` element stays at its end while the reader is there. The model's text streams into the
// element whose `data-draft` names its message and attempt.

import { morphChildren } from "./morph.js";
import { localiseTimes, part } from "./page.js";

const RETRY_MS = 1000;
/** For this long after the pointer has moved onto a control, it is about to click. */
const AIMING_MS = 1500;
const END_MARGIN_PX = 48;
const CONTROLS = "a, button, summary, input, select, textarea";

/** @typedef {{draft: string, index: number, kind: string, starts: boolean, text: string}} Delta */

/** @returns {(() => void) | undefined} For a live page, a function that brings it up to date at once. */
export function keepCurrent() {
  if (document.querySelector("[data-follow]") && !location.hash) scrollToEnd();
  const main = document.querySelector("main[data-updates]");
  if (!main) return undefined;
  const page = new LivePage(main);
  return () => page.connect();
}

class LivePage {
  /** @type {EventSource | undefined} */
  #source;
  #html = "";
  #draft = { name: "", parts: /** @type {Map<number, Delta>} */ (new Map()) };
  #pointer = { x: 0, y: 0, movedAt: -Infinity };
  #timers = { connect: 0, render: 0 };
  #main;

  /** @param {Element} main */
  constructor(main) {
    this.#main = main;
    document.addEventListener("pointermove", ({ x, y, timeStamp }) => (this.#pointer = { x, y, movedAt: timeStamp }));
    document.addEventListener("click", () => (this.#pointer.movedAt = -Infinity));
    // A browser has only six connections for all its tabs.
    document.addEventListener("visibilitychange", () => this.connect());
    part("catch-up").addEventListener("click", () => this.#render(true));
    this.connect();
  }

  connect() {
    this.#source?.close();
    clearTimeout(this.#timers.connect);
    if (document.hidden) return;
    const source = (this.#source = new EventSource(location.pathname + location.search));
    source.addEventListener("page", (event) => {
      part("offline").hidden = true;
      const html = /** @type {string | null} */ (payload(event));
      if (html === null) return;
      this.#html = html;
      this.#render(false);
    });
    source.addEventListener("delta", (event) => this.#addDelta(/** @type {Delta} */ (payload(event))));
    source.addEventListener("problem", (event) => {
      const problem = /** @type {{message: string, final: boolean}} */ (payload(event));
      showOffline(`This page is ${problem.final ? "no longer" : "not"} current: ${problem.message}`);
      if (problem.final) source.close();
    });
    source.addEventListener("error", () => {
      showOffline("Reconnecting…");
      source.close();
      this.#timers.connect = setTimeout(() => this.connect(), RETRY_MS);
    });
  }

  /** @param {boolean} isAskedFor */
  #render(isAskedFor) {
    clearTimeout(this.#timers.render);
    if (!isAskedFor && this.#aimedAt()) {
      this.#timers.render = setTimeout(() => this.#render(false), AIMING_MS / 5);
      return;
    }
    const fresh = new DOMParser().parseFromString(`<main>${this.#html}</main>`, "text/html").body.children[0];
    if (!fresh) return;
    localiseTimes(fresh);
    this.#inPlace(() => {
      part("catch-up").hidden = !morphChildren(this.#main, fresh, isAskedFor);
      this.#paintDraft();
    });
  }

  /** @param {Delta} delta */
  #addDelta(delta) {
    if (delta.draft !== this.#draft.name) this.#draft = { name: delta.draft, parts: new Map() };
    const before = delta.starts ? "" : (this.#draft.parts.get(delta.index)?.text ?? "");
    this.#draft.parts.set(delta.index, { ...delta, text: before + delta.text });
    this.#inPlace(() => this.#paintDraft());
  }

  #paintDraft() {
    const container = this.#main.querySelector(`[data-draft="${CSS.escape(this.#draft.name)}"]`);
    if (!container) return;
    for (const [at, { kind, text }] of [...this.#draft.parts.values()].entries()) {
      const element = container.children[at] ?? container.appendChild(document.createElement("div"));
      element.className = `draft ${kind}`;
      const shown = /** @type {Text} */ (element.firstChild ?? element.appendChild(new Text()));
      if (text.startsWith(shown.data)) shown.appendData(text.slice(shown.length));
      else shown.data = text;
    }
  }

  #aimedAt() {
    const { x, y, movedAt } = this.#pointer;
    const control = performance.now() - movedAt < AIMING_MS ? document.elementFromPoint(x, y)?.closest(CONTROLS) : null;
    return control && this.#main.contains(control) ? control : null;
  }

  /** Makes a change, and scrolls so that what the reader attends to stays where it is. @param {() => void} change */
  #inPlace(change) {
    const isSelecting = getSelection()?.isCollapsed === false;
    const isAtEnd = document.documentElement.scrollHeight - scrollY - innerHeight < END_MARGIN_PX;
    const aimedAt = this.#aimedAt();
    const follows = isAtEnd && !isSelecting && !aimedAt && this.#main.querySelector("[data-follow]");
    const anchor = aimedAt ?? (scrollY > 0 ? [...this.#main.querySelectorAll("[data-key]")].find(startsInView) : null);
    const top = anchor?.getBoundingClientRect().top ?? 0;
    change();
    if (follows) scrollToEnd();
    else if (anchor?.isConnected) scrollBy(0, anchor.getBoundingClientRect().top - top);
  }
}

/** @param {Element} element */
function startsInView(element) {
  const { top, height } = element.getBoundingClientRect();
  return height > 0 && top >= 0 && top < innerHeight;
}

function scrollToEnd() {
  scrollTo(0, document.documentElement.scrollHeight);
}

/** @param {string} text */
function showOffline(text) {
  Object.assign(part("offline"), { hidden: false, textContent: text });
}

/**
 * @param {MessageEvent<string>} event
 * @returns {unknown}
 */
function payload(event) {
  return JSON.parse(event.data);
}
