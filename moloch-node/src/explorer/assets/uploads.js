/** Checks proof files, each under its own name, and says how they came out together. */

import { ask, explain, showFault } from "./lanes.js";
import { parse } from "./patches.js";
import { Trouble } from "./server.js";

const SECTION = `<section class="verdict" data-lane><h2 class="heading"></h2>
  <p class="working" data-while="running">Checking…</p><div id="verdict"></div></section>`;

/** @param {File[]} files These are checked in the view for that, which must be on the page. */
export async function verifyAll(files) {
  const place = document.getElementById("verdicts");
  const mostBytes = Number(document.getElementById("upload")?.dataset.mostBytes);
  const tones = [];
  for (const file of files) {
    if (!place?.isConnected) {
      return;
    }
    place.append(parse(SECTION));
    const lane = /** @type {HTMLElement} */ (place.lastElementChild);
    lane.ariaLabel = file.name;
    lane.querySelector("h2")?.append(file.name);
    if (file.size > mostBytes) {
      const tooLarge = new Trouble("This file is too large for the explorer", "Check it with “moloch verify”.");
      showFault(lane, explain(tooLarge), false);
    } else {
      await ask(lane, "/upload", file);
    }
    // The server's answer goes to this id, which the next file takes over.
    lane.querySelector("#verdict")?.removeAttribute("id");
    tones.push(["bad", "warning", "good"].find((tone) => lane.querySelector(`.notice.${tone}`)) ?? "bad");
  }
  if (files.length > 1) {
    place?.prepend(overall(tones));
    scrollTo(0, 0);
  }
}

/** @param {string[]} tones */
function overall(tones) {
  const count = (/** @type {string} */ tone) => tones.filter((one) => one === tone).length;
  const notice = parse('<div class="notice" role="status"><strong></strong></div>');
  notice.firstElementChild?.classList.add(["bad", "warning"].find(count) ?? "good");
  const words = `${tones.length} files: ${count("good")} valid, ${count("warning")} with a warning, ${count("bad")} failed`;
  notice.querySelector("strong")?.append(words);
  return notice;
}
