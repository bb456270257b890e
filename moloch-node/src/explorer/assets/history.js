/** Gives a view back as it was left, when Back or Forward returns to it. What it keeps stays in memory. */

/** @typedef {{scroll: number, values: FormData | null}} Left */

/** @type {Map<string, Left>} */
const left = new Map();
/** The entry of the browser's history that is on the page. */
let current = "";
/** Where to scroll to once the view is long enough. @type {number | null} */
let wantedScroll = null;

history.scrollRestoration = "manual";
for (const kind of ["wheel", "touchstart", "pointerdown", "keydown"]) {
  addEventListener(kind, () => {
    wantedScroll = null;
  });
}

function keptForm() {
  return /** @type {HTMLFormElement | null} */ (document.querySelector("form[data-clears]"));
}

/** Notes how the view on the page stands, before it is replaced. */
export function leave() {
  const form = keptForm();
  if (current) {
    left.set(current, { scroll: wantedScroll ?? scrollY, values: form && new FormData(form) });
  }
  current = "";
  wantedScroll = null;
}

/** Restores the view that has just come, if its entry was shown before. */
export function arrive() {
  if (!history.state) {
    history.replaceState(String(Math.random()), "");
  }
  current = history.state;
  const { scroll, values } = left.get(current) ?? { scroll: 0, values: null };
  wantedScroll = scroll;
  scrollOn();
  const fields = /** @type {Iterable<HTMLInputElement>} */ (keptForm()?.querySelectorAll("[name]") ?? []);
  for (const field of values ? fields : []) {
    if (["checkbox", "radio"].includes(field.type)) {
      field.checked = values?.getAll(field.name).includes(field.value) ?? false;
    } else {
      field.value = String(values?.get(field.name) ?? "");
    }
  }
}

/** A view comes in parts, so the place that it was left at may not be there yet. */
export function scrollOn() {
  if (wantedScroll !== null) {
    scrollTo(0, wantedScroll);
  }
  if (wantedScroll === 0) {
    wantedScroll = null;
  }
}
