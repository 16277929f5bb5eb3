// Changes a page into a newer rendering of it, in place, so that focus, selections and what was typed all stay.
//
// Elements are matched by `id` or `data-key`, and else by their order among those of their kind. In a `data-steady` list
// nothing is put before, or taken from between, the entries that are shown. One that has gone stays, with the attribute's
// text as its note. `data-own` marks what a script has added.

/** What the reader, or a script, has set. */
const KEPT_ATTRIBUTES = ["open", "aria-busy", "data-done"];

/**
 * @param {Element} shown
 * @param {Element} fresh Is used up.
 * @param {boolean} mayMove Whether steady lists change like all else.
 * @returns {boolean} Whether a steady list now differs from its rendering.
 */
export function morphChildren(shown, fresh, mayMove) {
  /** @type {Map<string, ChildNode[]>} */
  const candidates = new Map();
  for (const node of shown.childNodes) {
    if (node instanceof Element && node.hasAttribute("data-own") && !node.matches(".gone-note")) continue;
    const key = keyOf(node);
    if (!candidates.get(key)?.push(node)) candidates.set(key, [node]);
  }
  const pairs = [...fresh.childNodes].map((node) => ({ node, match: candidates.get(keyOf(node))?.shift() }));
  const left = [...candidates.values()].flat();

  let isBehind = false;
  for (const { node, match } of pairs) if (match && morph(match, node, mayMove)) isBehind = true;
  if (!mayMove && shown.hasAttribute("data-steady") && shown.querySelector(":scope > [data-key]")) {
    return keepSteady(shown, pairs, left) || isBehind;
  }
  for (const node of left) node.remove();
  let next = shown.firstChild;
  for (const { node, match = node } of pairs) {
    if (match === next) next = next.nextSibling;
    else shown.insertBefore(match, next);
  }
  return isBehind;
}

/**
 * @param {Element} list
 * @param {{node: ChildNode, match: ChildNode | undefined}[]} pairs
 * @param {ChildNode[]} left
 */
function keepSteady(list, pairs, left) {
  for (const entry of left) if (entry instanceof HTMLElement) markGone(entry, list.getAttribute("data-steady") ?? "");
  const lastShown = pairs.findLastIndex(({ match }) => match);
  const isEntry = (/** @type {ChildNode} */ node) => node instanceof Element && node.hasAttribute("data-key");
  list.append(...pairs.slice(lastShown + 1).map(({ node }) => node).filter(isEntry));
  return pairs.length !== list.childNodes.length || pairs.some(({ node, match = node }, at) => list.childNodes[at] !== match);
}

/**
 * @param {HTMLElement} entry
 * @param {string} why
 */
function markGone(entry, why) {
  entry.classList.add("gone");
  for (const control of entry.querySelectorAll("button, input, select, textarea")) control.setAttribute("disabled", "");
  if (!why) return;
  const note = entry.querySelector(".gone-note") ?? entry.appendChild(document.createElement("p"));
  Object.assign(note, { className: "gone-note", textContent: entry.dataset.done ?? why });
}

/** @param {ChildNode} node */
function keyOf(node) {
  if (!(node instanceof Element)) return node.nodeName;
  const name = node.getAttribute("id") ?? node.getAttribute("data-key") ?? node.getAttribute("data-draft");
  // A form or a button must never turn into one that does something else.
  const purpose = ["action", "formaction", "name"].map((attribute) => node.getAttribute(attribute));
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
