// Knows what someone is reading, typing or about to click, and keeps that where it is while the page changes.
//
// A page with a `data-follow` element stays at its end while the reader is there.

/** For this long after the pointer has moved onto a control, it is about to click. */
const AIMING_MS = 1500;
/** For this long, a button that a change has brought under the pointer takes no click. */
const SETTLING_MS = 800;
const END_MARGIN_PX = 48;
const CONTROLS = "a, button, summary, label, input, select, textarea";
const FIELDS = "input, select, textarea";

export class Attention {
  /** Where the pointer last moved or went down, and the control that was there. */
  #pointer = { x: -1, y: -1, time: -Infinity, isDown: false, control: /** @type {Element | null} */ (null) };
  /** Where the page was held for a control's sake, though the reader had been at its end. @type {number | undefined} */
  #heldAt;
  #main;

  /** @param {Element} main */
  constructor(main) {
    this.#main = main;
    for (const kind of /** @type {const} */ (["pointermove", "pointerdown"])) {
      document.addEventListener(kind, ({ x, y, timeStamp, buttons, target }) => {
        const control = target instanceof Element && main.contains(target) ? target.closest(CONTROLS) : null;
        this.#pointer = { x, y, time: timeStamp, isDown: buttons > 0, control };
      });
    }
    for (const kind of ["click", "keydown", "wheel", "pointercancel"]) {
      document.addEventListener(kind, () => this.#release());
    }
    document.documentElement.addEventListener("pointerleave", ({ pointerType }) => {
      // A finger leaves before its click.
      if (pointerType === "mouse") this.#release();
    });
  }

  #release() {
    Object.assign(this.#pointer, { isDown: false, control: null });
  }

  /** Whether a click or a selection is on its way, so that nothing should change just now. */
  get isAiming() {
    const { time, isDown, control } = this.#pointer;
    return (isDown || control !== null) && performance.now() - time < AIMING_MS;
  }

  /** Makes a change, and scrolls so that what is attended to stays in place. @param {() => void} change */
  around(change) {
    const follows = this.#follows();
    const anchor = this.#aimedAt(follows) ?? (follows ? undefined : this.#read());
    const [top, button] = [anchor?.getBoundingClientRect().top ?? 0, this.#buttonUnderPointer()];
    change();
    if (follows) scrollToEnd();
    if (anchor?.isConnected) scrollBy(0, anchor.getBoundingClientRect().top - top);
    this.#heldAt = follows ? scrollY : undefined;
    const successor = this.#buttonUnderPointer();
    if (successor && successor !== button) {
      successor.setAttribute("data-settling", "");
      setTimeout(() => successor.removeAttribute("data-settling"), SETTLING_MS);
    }
  }

  #follows() {
    const isAtEnd = document.documentElement.scrollHeight - scrollY - innerHeight < END_MARGIN_PX;
    const isSelecting = getSelection()?.isCollapsed === false;
    return (
      (isAtEnd || scrollY === this.#heldAt) &&
      !isSelecting &&
      this.#main.querySelector("[data-follow]") !== null
    );
  }

  /**
   * A pointer that was left lying on a link does not stop a page from following. One that waits on a button does.
   * @param {boolean} follows
   */
  #aimedAt(follows) {
    const { control } = this.#pointer;
    const pointedAt = !follows || this.isAiming || control?.matches("button") ? control : null;
    const typedIn = document.activeElement?.closest(FIELDS);
    return [pointedAt, typedIn].find((it) => it && isInSight(it));
  }

  /** The first entry that begins on the screen, or else the innermost that fills it. */
  #read() {
    if (scrollY === 0) return undefined;
    const entries = [...this.#main.querySelectorAll("[data-key]")].filter(isInSight);
    return entries.find((entry) => entry.getBoundingClientRect().top >= 0) ?? entries.at(-1);
  }

  #buttonUnderPointer() {
    return document.elementFromPoint(this.#pointer.x, this.#pointer.y)?.closest("button");
  }
}

/** Whether it is on the screen, and scrolls with the page. @param {Element} element */
function isInSight(element) {
  const { top, bottom } = element.getBoundingClientRect();
  return bottom > Math.max(top, 0) && top < innerHeight && !isPinned(element);
}

/**
 * @param {Element | null} element
 * @returns {boolean}
 */
function isPinned(element) {
  return (
    element !== null && (getComputedStyle(element).position === "sticky" || isPinned(element.parentElement))
  );
}

export function scrollToEnd() {
  scrollTo(0, document.documentElement.scrollHeight);
}
