/** Changes to the page, as `screen.rs` sends them. This is the only place where text becomes HTML. */

/**
 * @typedef {object} Patch
 * @property {"fill" | "append" | "prepend" | "remove" | "press" | "fault"} action
 * @property {string} id
 * @property {string} html
 * @property {{start: number, end: number}[]} [indexes] The events whose rows are removed.
 */

/** How many rows a live tail keeps. */
const KEPT_ROWS = 500;

/** @type {{trustedTypes?: {createPolicy: (name: string, rules: typeof asIs) => typeof asIs}}} */
const browser = Object(window);
const asIs = { createHTML: (/** @type {string} */ html) => html };
// The page's policy allows one such policy, so nothing else can turn text into HTML.
const trusted = browser.trustedTypes?.createPolicy("explorer", asIs) ?? asIs;

/** @param {string} html Markup from the server, which has escaped all that users wrote. */
export function parse(html) {
  const template = document.createElement("template");
  template.innerHTML = trusted.createHTML(html);
  return template.content;
}

/** @param {Patch} patch */
export function apply({ action, id, html, indexes = [] }) {
  const target = document.getElementById(id);
  if (!target) {
    return;
  }
  if (action === "fill") {
    fill(target, parse(html));
  } else if (action === "append") {
    target.append(parse(html));
  } else if (action === "prepend") {
    target.prepend(parse(html));
    while (target.children.length > KEPT_ROWS) {
      target.lastElementChild?.remove();
    }
  } else if (action === "remove") {
    for (const row of target.querySelectorAll("[data-index]")) {
      const index = Number(row.getAttribute("data-index"));
      if (indexes.some(({ start, end }) => start <= index && index < end)) {
        row.remove();
      }
    }
  } else {
    target.click();
  }
}

/**
 * Replaces an element's content. The focus stays on the like of the link or button that had it.
 * @param {HTMLElement} target
 * @param {DocumentFragment} content
 */
function fill(target, content) {
  const likeness = (/** @type {Element} */ control) => control.getAttribute("href") ?? control.textContent;
  const focused = document.activeElement;
  const wanted = focused && focused !== target && target.contains(focused) ? likeness(focused) : null;
  target.replaceChildren(content);
  if (wanted) {
    const controls = /** @type {NodeListOf<HTMLElement>} */ (target.querySelectorAll("a, button"));
    [...controls].find((control) => likeness(control) === wanted)?.focus({ preventScroll: true });
  }
}
