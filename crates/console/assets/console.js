import { handleForms } from "./forms.js";
import { keepCurrent } from "./live.js";
import { localiseTimes, showCarriedNotice, showCurrentSection } from "./page.js";

localiseTimes();
showCarriedNotice();
showCurrentSection();
handleForms(keepCurrent());

document.addEventListener("keydown", (event) => {
  const { target } = event;
  const isTyping = target instanceof HTMLElement && target.matches("input, textarea, select");
  const search = document.querySelector("input[type=search]");
  if (event.key === "/" && !isTyping && !event.ctrlKey && !event.metaKey && search instanceof HTMLElement) {
    event.preventDefault();
    search.focus();
  }
  // A phone's keyboard has no Shift+Enter for a new line.
  const isEnter =
    event.key === "Enter" &&
    !event.shiftKey &&
    !event.isComposing &&
    !matchMedia("(pointer: coarse)").matches;
  if (isEnter && target instanceof HTMLTextAreaElement && target.hasAttribute("data-send")) {
    event.preventDefault();
    /** @type {HTMLElement | null | undefined} */ (target.form?.querySelector("button.primary"))?.click();
  }
});
