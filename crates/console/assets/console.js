import { handleForms } from "./forms.js";
import { keepCurrent } from "./live.js";
import { localiseTimes, showCarriedNotice } from "./page.js";

localiseTimes();
showCarriedNotice();
handleForms(keepCurrent());

document.addEventListener("keydown", (event) => {
  const { target } = event;
  const isTyping = target instanceof HTMLElement && target.matches("input, textarea, select");
  const search = document.querySelector("input[type=search]");
  if (event.key === "/" && !isTyping && search instanceof HTMLElement) {
    event.preventDefault();
    search.focus();
  }
  const isEnter = event.key === "Enter" && !event.shiftKey && !event.isComposing;
  if (isEnter && target instanceof HTMLTextAreaElement && target.hasAttribute("data-send")) {
    event.preventDefault();
    target.form?.requestSubmit(target.form.querySelector("button.primary"));
  }
});
