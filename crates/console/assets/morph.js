// Changes a page into a newer rendering of it, in place, so that focus, selections and what was typed all stay.
//
// Elements are matched by `id` or `data-key`, and else by their order among those of their kind. In a `data-steady` list
// nothing is put before, or taken from between, the entries that are shown. One that has gone stays, with the attribute's
// text as its note. A `data-log` list is rendered as its last entries, and keeps those that came before them.
// `data-own` marks what a script has added.

/** What the reader, or a script, has set. */
const KEPT_ATTRIBUTES = ["open", "aria-busy", "data-done", "data-settling"];
/** A steady list only grows, until the reader has it catch up. */
const MAX_STEADY_ENTRIES = 200;
const MAX_EARLIER_ENTRIES = 500;

/** @typedef {{node: ChildNode, match: ChildNode | undefined}} Pair */

/**
 * @param {Element} shown
 * @param {ParentNode} fresh Is used up.
 * @param {boolean} mayMove Whether steady lists change like all else.
 * @returns {boolean} Whether a steady list now differs from its rendering.
 */
export function morphChildren(shown, fresh, mayMove) {
  /** @type {Map<string, ChildNode[]>} */
  const candidates = new Map();
  for (const node of shown.childNodes) {
    if (node instanceof Element && node.hasAttribute("data-own")) continue;
    const key = keyOf(node);
    if (!candidates.get(key)?.push(node)) candidates.set(key, [node]);
  }
  const pairs = [...fresh.childNodes].map((node) => ({ node, match: candidates.get(keyOf(node))?.shift() }));
  const left = [...candidates.values()].flat();

  let isBehind = false;
  for (const { node, match } of pairs) if (match && morph(match, node, mayMove)) isBehind = true;
  if (!mayMove && shown.hasAttribute("data-steady") && [...shown.children].some(isEntry)) {
    return keepSteady(shown, pairs, left) || isBehind;
  }
  const earlier = shown.hasAttribute("data-log") ? earlierEntries(shown, left) : [];
  for (const node of left) if (!earlier.includes(node)) node.remove();
  arrange(shown, pairs, earlier.at(-1)?.nextSibling ?? shown.firstChild);
  return isBehind;
}

/**
 * Those before the first that is still rendered. If none is, there may be a gap after them.
 * @param {Element} log
 * @param {ChildNode[]} left
 */
function earlierEntries(log, left) {
  const entries = [...log.childNodes];
  const first = entries.findIndex((entry) => !left.includes(entry));
  return entries.slice(0, Math.max(first, 0)).slice(-MAX_EARLIER_ENTRIES);
}

/**
 * A node that is moved loses its focus and its selection, so the others move around that one.
 * @param {Element} parent
 * @param {Pair[]} pairs
 * @param {ChildNode | null} next Where the first belongs.
 */
function arrange(parent, pairs, next) {
  const inUse = [document.activeElement, getSelection()?.anchorNode ?? null];
  for (const { node, match = node } of pairs) {
    const isAhead = next && next.compareDocumentPosition(match) & Node.DOCUMENT_POSITION_FOLLOWING;
    if (match === next || (isAhead && inUse.some((used) => match.contains(used)))) next = match.nextSibling;
    else parent.insertBefore(match, next);
  }
}

/**
 * @param {Element} list
 * @param {Pair[]} pairs
 * @param {ChildNode[]} left
 */
function keepSteady(list, pairs, left) {
  for (const node of left) {
    if (isEntry(node)) markGone(node, list.getAttribute("data-steady") ?? "");
    else node.remove();
  }
  const lastShown = pairs.findLastIndex(({ node, match }) => match && isEntry(node));
  const added = pairs
    .slice(lastShown + 1)
    .map(({ node }) => node)
    .filter(isEntry);
  const room = Math.max(0, MAX_STEADY_ENTRIES - list.childElementCount);
  [...list.children].findLast(isEntry)?.after(...added.slice(0, room));
  const [shown, wanted] = [[...list.children].filter(isEntry), pairs.filter(({ node }) => isEntry(node))];
  return shown.length !== wanted.length || wanted.some(({ node, match = node }, at) => shown[at] !== match);
}

/**
 * @param {Node} node
 * @returns {node is HTMLElement}
 */
function isEntry(node) {
  return node instanceof HTMLElement && node.hasAttribute("data-key");
}

/**
 * @param {HTMLElement} entry
 * @param {string} why
 */
function markGone(entry, why) {
  // It is the reader's own doing, and their form is about to say so.
  if (entry.querySelector("form[aria-busy]")) return;
  entry.classList.add("gone");
  for (const control of entry.querySelectorAll("button, input, select, textarea")) {
    // A field that is being typed in keeps the focus, so that no key goes astray.
    control.setAttribute(control.matches(":read-write, [readonly]") ? "readonly" : "disabled", "");
  }
  if (!why) return;
  const holder = entry.matches("tr") ? (entry.lastElementChild ?? entry) : entry;
  const note = entry.querySelector(".gone-note") ?? holder.appendChild(document.createElement("p"));
  Object.assign(note, { className: "gone-note", textContent: entry.dataset.done || why });
}

/** @param {ChildNode} node */
function keyOf(node) {
  if (!(node instanceof Element)) return node.nodeName;
  const name = node.getAttribute("id") ?? node.getAttribute("data-key") ?? node.getAttribute("data-draft");
  // A form or a button must never turn into one that does something else.
  const attributes = node.matches("button") ? ["formaction", "name", "value"] : ["action", "name"];
  const purpose = attributes.map((attribute) => node.getAttribute(attribute));
  return JSON.stringify([node.nodeName, name, name ?? node.classList[0], purpose]);
}

/**
 * @param {ChildNode} shown
 * @param {ChildNode} fresh
 * @param {boolean} mayMove
 * @returns {boolean}
 */
function morph(shown, fresh, mayMove) {
  if (shown.isEqualNode(fresh)) return false;
  if (!(shown instanceof Element && fresh instanceof Element)) {
    shown.nodeValue = fresh.nodeValue;
    return false;
  }
  for (const name of new Set([...shown.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (KEPT_ATTRIBUTES.includes(name) || value === shown.getAttribute(name)) continue;
    if (value === null) shown.removeAttribute(name);
    else shown.setAttribute(name, value);
  }
  return !shown.hasAttribute("data-draft") && morphChildren(shown, fresh, mayMove);
}
