/** What the browser tests share. `network/explorer/browser.rs` makes the chain and starts two explorers. */

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { after, afterEach } from "node:test";
import { launch } from "./chromium.js";

export const { READER_URL, CUSTODIANS_URL, GUARDED_INDEX, MOLOCH } = process.env;
const browser = await launch();
export const context = await browser.newContext({ permissions: ["clipboard-read", "clipboard-write"] });
context.setDefaultTimeout(120_000);
after(() => browser.close());

/** What the browser complained of. @type {string[]} */
const complaints = [];
/** Every URL that it asked for. @type {string[]} */
export const requested = [];
context.on("console", (message) => message.type() === "error" && complaints.push(message.text()));
context.on("weberror", (failure) => complaints.push(failure.error().message));
context.on("dialog", (dialog) => complaints.push(`a script ran: ${dialog.message()}`) && dialog.dismiss());
context.on("request", (request) => requested.push(request.url().split("#")[0]));

afterEach(async () => {
  await Promise.all(context.pages().map((page) => page.close()));
  assert.deepEqual(complaints.splice(0), []);
});

/** @param {string[]} words */
export function moloch(...words) {
  return execFileSync(MOLOCH, words, { encoding: "utf8", stdio: ["ignore", "pipe", "pipe"] });
}

/** @param {string} url @param {string} [fragment] */
export async function open(url, fragment = "") {
  const page = await context.newPage();
  await page.goto(url + fragment);
  return page;
}

/** @typedef {import("playwright-core").Page} Page */

/** @param {Page} page @param {string | RegExp} words */
export function sees(page, words) {
  return page.getByText(words).filter({ visible: true }).first().waitFor();
}

/** @param {Page} page @param {string} name */
export function press(page, name) {
  return page.getByRole("button", { name, exact: true }).click();
}

/** @param {Page} page @param {() => Promise<void>} start @param {string} path */
export async function download(page, start, path) {
  const [file] = await Promise.all([page.waitForEvent("download"), start()]);
  await file.saveAs(path);
  return readFileSync(path);
}

/** Drops files on the page. @param {Page} page @param {Record<string, Buffer>} files */
export async function drop(page, files) {
  const encoded = Object.entries(files).map(([name, bytes]) => [name, bytes.toString("base64")]);
  const dataTransfer = await page.evaluateHandle((all) => {
    const transfer = new DataTransfer();
    for (const [name, bytes] of all) {
      transfer.items.add(new File([Uint8Array.from(atob(bytes), (byte) => byte.charCodeAt(0))], name));
    }
    return transfer;
  }, encoded);
  await page.dispatchEvent("main", "drop", { dataTransfer });
}
