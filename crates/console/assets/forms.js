// Sends forms in the background, so that a refusal costs nobody what they have typed.
//
// `data-plain` on a form leaves it to the browser. `data-confirm` on a form or its button is a question to ask first.

import { carryNotice, notify, part } from "./page.js";

/** A form stays busy while the next page loads, so that a second click does nothing. */
const LEAVING_MS = 3000;
/** Enough for the largest files on a slow line. */
const PATIENCE_MS = 300_000;

/** The key of each form's present contents, by which the server knows a second try. @type {WeakMap<Element, string>} */
const keys = new WeakMap();

/** @param {(() => void) | undefined} refresh Of a live page. */
export function handleForms(refresh) {
  document.addEventListener("input", ({ target }) => {
    const form = target instanceof Element && target.closest("form");
    if (form) keys.delete(form);
  });
  document.addEventListener("submit", (event) => {
    const form = /** @type {HTMLFormElement} */ (event.target);
    if (form.getAttribute("method") !== "post" || form.hasAttribute("data-plain")) return;
    event.preventDefault();
    if (form.ariaBusy === "true") return;
    form.ariaBusy = "true";
    void submit(form, event.submitter, refresh).finally(() => (form.ariaBusy = null));
  });
}

/**
 * @param {HTMLFormElement} form
 * @param {HTMLElement | null} button
 * @param {(() => void) | undefined} refresh
 */
async function submit(form, button, refresh) {
  const address = button?.getAttribute("formaction") ?? form.getAttribute("action") ?? "";
  const body = new FormData(form, button);
  const question = button?.dataset.confirm ?? form.dataset.confirm;
  if (question && !(await confirmed(question, button?.textContent ?? "Yes"))) return;
  if (!keys.has(form)) keys.set(form, crypto.getRandomValues(new Uint32Array(4)).join("-"));
  body.set("once", keys.get(form) ?? "");
  const composer = /** @type {HTMLTextAreaElement | null} */ (form.querySelector("textarea[data-send]"));
  const sent = composer?.value ?? "";
  form.querySelector(".alert[data-own]")?.remove();

  const answer = await post(address, body);
  if (answer.problem) {
    // The server may remember a refusal by its key, and would give it again.
    if (answer.isRefused) keys.delete(form);
    showProblem(form, answer.problem);
    return;
  }
  keys.delete(form);
  if (answer.to || !refresh) {
    carryNotice(answer.notice ?? "");
    if (answer.to) location.assign(answer.to);
    else location.reload();
    await new Promise((resolve) => setTimeout(resolve, LEAVING_MS));
    return;
  }
  const typed = composer?.value ?? "";
  form.reset();
  // What was typed while it was on its way stays.
  if (composer) composer.value = typed.startsWith(sent) ? typed.slice(sent.length) : typed;
  form.closest("[data-steady] > *")?.setAttribute("data-done", answer.notice ?? "");
  notify(answer.notice ?? "");
  refresh();
}

/**
 * @param {HTMLFormElement} form
 * @param {string} problem
 */
function showProblem(form, problem) {
  if (!form.checkVisibility()) {
    notify(problem, "bad");
    return;
  }
  const alert = form.appendChild(document.createElement("p"));
  Object.assign(alert, { className: "alert bad", role: "alert", textContent: problem });
  alert.dataset.own = "";
  alert.scrollIntoView({ block: "nearest" });
}

/**
 * @param {string} address
 * @param {FormData} body
 * @returns {Promise<{to?: string, notice?: string, problem?: string, isRefused?: boolean}>}
 */
async function post(address, body) {
  try {
    const response = await fetch(address, {
      method: "POST",
      body,
      headers: { accept: "application/json" },
      signal: AbortSignal.timeout(PATIENCE_MS),
    });
    /** @type {unknown} */
    const answer = await response.json();
    // Being too busy says nothing of an earlier try, which may have gone through.
    const isRefused = response.status >= 400 && response.status < 500 && response.status !== 429;
    return { .../** @type {object} */ (answer), isRefused };
  } catch {
    return {
      problem: "The console did not answer, so this may or may not have happened. It is safe to try again.",
    };
  }
}

/**
 * @param {string} question
 * @param {string} verb
 * @returns {Promise<boolean>}
 */
function confirmed(question, verb) {
  const dialog = /** @type {HTMLDialogElement} */ (part("confirm"));
  part("confirm-text").textContent = question;
  dialog.querySelector("[value=yes]")?.replaceChildren(verb);
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) =>
    dialog.addEventListener("close", () => resolve(dialog.returnValue === "yes"), { once: true }),
  );
}
