// What the frame of every page offers: notices, and times in the reader's zone.

const NOTICE_MS = 5000;
const MAX_NOTICES = 3;
const CARRIED = "notice";

/** @param {string} id */
export function part(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/**
 * @param {string} text
 * @param {"good" | "bad"} tone
 */
export function notify(text, tone = "good") {
  if (!text) return;
  const notices = part("notices");
  const notice = Object.assign(document.createElement("p"), {
    className: `alert ${tone}`,
    textContent: text,
  });
  notices.replaceChildren(...[...notices.children].slice(1 - MAX_NOTICES), notice);
  setTimeout(() => notice.remove(), NOTICE_MS);
}

/** Has the next page show it. @param {string} text */
export function carryNotice(text) {
  sessionStorage.setItem(CARRIED, text);
}

export function showCarriedNotice() {
  notify(sessionStorage.getItem(CARRIED) ?? "");
  sessionStorage.removeItem(CARRIED);
}

/** On a phone the sections are one row that scrolls. */
export function showCurrentSection() {
  const current = document.querySelector(".sidebar [aria-current]");
  const { left = 0, width = 0 } = current?.getBoundingClientRect() ?? {};
  current?.parentElement?.scrollBy(left + width / 2 - innerWidth / 2, 0);
}

const clock = /** @type {const} */ ({ hour: "2-digit", minute: "2-digit" });
const formats = {
  today: new Intl.DateTimeFormat(undefined, { ...clock, second: "2-digit" }),
  thisYear: new Intl.DateTimeFormat(undefined, { ...clock, month: "short", day: "numeric" }),
  other: new Intl.DateTimeFormat(undefined, { ...clock, month: "short", day: "numeric", year: "numeric" }),
  whole: new Intl.DateTimeFormat(undefined, { dateStyle: "full", timeStyle: "long" }),
};

/** @param {ParentNode} root */
export function localiseTimes(root = document) {
  const now = new Date();
  for (const element of root.querySelectorAll("time")) {
    const time = new Date(element.dateTime);
    const isToday = time.toDateString() === now.toDateString();
    const format = isToday
      ? formats.today
      : time.getFullYear() === now.getFullYear()
        ? formats.thisYear
        : formats.other;
    element.textContent = format.format(time);
    element.title = formats.whole.format(time);
  }
}
