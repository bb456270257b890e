/** A lane is a part of the page with at most one request under way. `pages/mod.rs` lists its attributes. */

import { arrive, scrollOn } from "./history.js";
import { rove } from "./keyboard.js";
import { apply, parse } from "./patches.js";
import { post, Trouble } from "./server.js";

export const page = /** @type {HTMLElement} */ (document.getElementById("page"));

const POLL_MILLISECONDS = 2000;

/** @type {Map<HTMLElement, AbortController>} */
const running = new Map();

/** A link that is replaced between the press and the release of a click would lose the click. */
let released = Promise.resolve();
addEventListener("pointerdown", () => {
  released = new Promise((resolve) => {
    addEventListener("pointerup", () => setTimeout(resolve), { once: true });
    setTimeout(resolve, 500);
  });
});

/** @param {Element} element */
export function laneOf(element) {
  return /** @type {HTMLElement} */ (element.closest("[data-lane]"));
}

/** Ends a lane's request, which ends the server's work on it. @param {HTMLElement} lane */
export function stop(lane) {
  running.get(lane)?.abort();
  running.delete(lane);
  refresh();
}

/**
 * Starts a request in a lane, in place of any other.
 * @param {HTMLElement} lane
 * @param {string} address A path, and values that are sent in the body.
 * @param {URLSearchParams | File} [more] Further values, or the whole body.
 */
export async function ask(lane, address, more = new URLSearchParams()) {
  const [path = "", ...values] = address.split("?");
  const body = more instanceof File ? more : `${values.join("?")}&${more}`;
  const control = new AbortController();
  running.get(lane)?.abort();
  running.set(lane, control);
  lane.querySelector(":scope > .fault")?.remove();
  refresh();
  let isOldView = lane === page;
  try {
    for await (const patch of post(path, body, control.signal)) {
      await released;
      control.signal.throwIfAborted();
      if (patch.action === "fault") {
        showFault(lane, parse(patch.html), isOldView);
      } else {
        apply(patch);
      }
      if (isOldView) {
        isOldView = false;
        announce();
      }
      scrollOn();
      refresh();
    }
  } catch (error) {
    if (!control.signal.aborted) {
      showFault(lane, explain(error), isOldView);
    }
  }
  if (running.get(lane) === control) {
    stop(lane);
  }
}

/** @param {unknown} error */
export function explain(error) {
  const gone = new Trouble("The explorer does not answer", "If it has stopped, run “moloch ui” and open its new URL.");
  const { message, advice } = error instanceof Trouble ? error : gone;
  const notice = parse('<div class="notice bad" role="alert"><strong></strong><p></p></div>');
  notice.querySelector("strong")?.append(message);
  notice.querySelector("p")?.append(advice);
  return notice;
}

/** @param {HTMLElement} lane @param {DocumentFragment} notice @param {boolean} alone */
export function showFault(lane, notice, alone) {
  notice.firstElementChild?.classList.add("fault");
  if (alone) {
    lane.replaceChildren();
  }
  lane.append(notice);
  lane.lastElementChild?.scrollIntoView({ block: "nearest" });
}

/** Tells the window, and a screen reader, of a new view. */
function announce() {
  const title = page.querySelector("h1")?.textContent;
  document.title = title ? `${title} · Moloch` : "Moloch";
  if (!page.contains(document.activeElement)) {
    page.focus({ preventScroll: true });
  }
  arrive();
  page.dispatchEvent(new Event("arrive"));
}

/** Brings the lanes into line with the page, and the page with the lanes. */
export function refresh() {
  for (const [lane, control] of running) {
    if (!lane.isConnected) {
      control.abort();
      running.delete(lane);
    }
  }
  document.body.classList.toggle("busy", running.has(page));
  const focused = document.activeElement;
  for (const element of /** @type {NodeListOf<HTMLElement>} */ (document.querySelectorAll("[data-while]"))) {
    element.hidden = (element.dataset.while === "running") !== running.has(laneOf(element));
  }
  for (const button of /** @type {NodeListOf<HTMLButtonElement>} */ (document.querySelectorAll("[data-once] button"))) {
    button.disabled = running.has(laneOf(button)) || running.has(page);
  }
  if (focused instanceof HTMLElement && focused.hidden) {
    /** @type {HTMLElement | null} */ (laneOf(focused).querySelector("button[data-while]:not([hidden])"))?.focus();
  }
  rove();
  const waiting = /** @type {HTMLElement | null} */ (document.querySelector("[data-load]"));
  if (waiting) {
    const address = waiting.dataset.load ?? "";
    delete waiting.dataset.load;
    void ask(waiting, address);
  }
}

setInterval(() => {
  for (const lane of /** @type {NodeListOf<HTMLElement>} */ (document.querySelectorAll("[data-poll]"))) {
    if (!running.has(lane) && !document.hidden) {
      void ask(lane, lane.dataset.poll ?? "");
    }
  }
}, POLL_MILLISECONDS);
