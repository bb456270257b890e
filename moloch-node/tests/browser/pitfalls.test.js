/** Does what a hurried user does: leaves a form unsent, clicks twice, goes back, and pastes from a sentence. */

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import {
  CUSTODIANS_URL,
  context,
  download,
  drop,
  GUARDED_INDEX,
  moloch,
  open,
  press,
  READER_URL,
  sees,
} from "./support.js";

/** @typedef {import("playwright-core").Page} Page */

/** Records an event, and gives its index. @param {string[]} options */
function append(...options) {
  return String(JSON.parse(moloch("append", "--json", ...options)).index);
}

/** @param {string} type */
function systemEvents(type) {
  return JSON.parse(moloch("query", "--system", "--type", type, "--count", "--json")).count;
}

/** @param {Page} page @param {string} name */
function follow(page, name) {
  return page.getByRole("main").getByRole("link", { name, exact: true }).click();
}

test("a filter that was typed and not sent holds for periods, exports, proofs and links", async () => {
  append("--type", "typed", "--actor", "carol");
  append("--type", "typed", "--actor", "dave");
  const page = await open(READER_URL, "#/events?type=typed");
  const type = async (/** @type {string} */ actor, /** @type {RegExp} */ shown) => {
    await sees(page, shown);
    await page.getByLabel("Actor", { exact: true }).fill(actor);
  };
  await type("carol", /^2 matching events/);
  await follow(page, "24 hours");
  await type("dave", /^1 matching event/);
  assert.match(page.url(), /actor=carol.*since=24h/);

  const csv = await download(page, () => press(page, "Export CSV"), "typed.csv");
  assert.equal(csv.toString(), moloch("query", "--csv", "--type=typed", "--actor=dave"));
  await type("erin", /^1 matching event/);
  await press(page, "Copy link");
  await sees(page, "Copied.");
  assert.match(await page.evaluate(() => navigator.clipboard.readText()), /actor=erin/);
  await type("dave", /No event matches/);
  await press(page, "Start live tail");
  await type("carol", /^1 matching event/);
  assert.match(page.url(), /actor=dave/);
  await page.locator("a.bar").last().click();
  await page.waitForURL(/actor=carol.*until=/);
  await follow(page, "Prove these");
  await sees(page, /Those with .*carol/);
});

test("pages go by time both ways, and Back returns to the place and to the form", async () => {
  append("--type", "login", "--time", "2001-01-01T00:00:00Z");
  const page = await open(READER_URL, "#/events?type=login");
  const newest = page.locator("#rows tr:first-child time");
  await newest.getByText("2026-03-10 23:00:00").waitFor();
  await follow(page, "Older");
  await newest.getByText("2026-03-08 21:00:00").waitFor();
  await follow(page, "Newer");
  await newest.getByText("2026-03-10 23:00:00").waitFor();

  await sees(page, "241 matching events");
  const row = page.locator("#rows tr").nth(40);
  await row.scrollIntoViewIfNeeded();
  const scrolled = await page.evaluate(() => scrollY);
  assert.ok(scrolled > 300);
  await row.getByText("login").click();
  await sees(page, "Verification");
  await follow(page, "Prove");
  await page.getByRole("checkbox", { name: "type" }).check();
  await page.getByLabel("It is one of a set").check();
  await page.getByLabel("The set").fill("ana\nbob");
  await page.getByRole("link", { name: /^Event \d+/ }).click();
  await sees(page, "Verification");
  await page.goBack();
  await page.getByRole("checkbox", { name: "type", checked: true }).waitFor();
  assert.equal(await page.getByLabel("The set").inputValue(), "ana\nbob");
  await page.goBack();
  await sees(page, "Verification");
  await page.goBack();
  await page.waitForFunction((wanted) => Math.abs(scrollY - wanted) < 2, scrolled);
});

test("a row's text can be selected, and what is copied from the page is found again", async () => {
  const index = append(
    "--type",
    "copied",
    "--actor",
    "selectable",
    "--metadata",
    '{"who":{"name":"Mar\\u00eda","id":7}}',
  );
  const page = await open(READER_URL, "#/events?type=copied");
  await sees(page, /^1 matching event/);
  await page.locator("#rows").getByText("selectable").dblclick();
  await page.waitForTimeout(600);
  assert.equal(await page.evaluate(() => getSelection()?.toString().trim()), "selectable");
  await page.getByLabel("Since").fill((await page.locator("#rows time").textContent()) ?? "");
  await page.getByLabel("Type", { exact: true }).fill("");
  await page.getByLabel("Actor", { exact: true }).fill("selectable");
  await press(page, "Search");
  await page.getByRole("link", { name: `Event ${index}` }).click();

  const shown = (await page.getByRole("region", { name: "Metadata" }).textContent()) ?? "";
  await press(page, "Copy link");
  await sees(page, "Copied.");
  const link = await page.evaluate(() => navigator.clipboard.readText());
  const box = page.getByLabel("Go to an index or a shared link");
  await box.fill(shown.slice(shown.indexOf('"who"'), shown.indexOf("7") + 1));
  await box.press("Enter");
  await page.getByRole("link", { name: `Event ${index}` }).waitFor();
  await box.fill(`(see ${link}).`);
  await box.press("Enter");
  await page.getByRole("heading", { name: `Event ${index}` }).waitFor();
});

test("a tail keeps its warning, and what is erased leaves the tail, an event's page and a preview", async () => {
  const tail = await open(READER_URL, "#/events?actor=forgotten");
  const warning = tail.getByRole("region", { name: "Results" }).getByText("Some events could not be tested");
  await warning.waitFor();
  await press(tail, "Start live tail");
  const index = append("--type", "visit", "--actor", "forgotten");
  await tail.locator("#rows").getByText("forgotten").waitFor();
  assert.ok(await warning.isVisible());

  const event = await open(READER_URL, `#/event?index=${index}`);
  await sees(event, "forgotten");
  const preview = await open(READER_URL, `#/prove?index=${index}`);
  await preview.getByRole("checkbox", { name: "actor" }).check();
  await press(preview, "Make the proof");
  await sees(preview, "forgotten");

  moloch("admin", "erase", index, "--reason", "ticket 1", "--yes");
  for (const page of [preview, event, tail]) {
    await page.bringToFront();
    await page
      .locator("main bdi", { hasText: /^forgotten$/ })
      .first()
      .waitFor({ state: "detached" });
  }
  assert.equal(await preview.getByRole("link", { name: "Download the proof" }).count(), 0);
});

test("each of several dropped proofs has its own verdict, and one with gaps is not green", async () => {
  moloch("prove", "2", "-o", "good.proof");
  moloch("prove", "--actor", "ana", "--complete", "--yes", "-o", "gaps.proof");
  const [good, gaps, forged] = ["good", "gaps", "good"].map((name) => readFileSync(`${name}.proof`));
  forged[forged.length >> 1] ^= 1;
  const page = await open(READER_URL);
  await sees(page, "events on the chain");
  await drop(page, { "good.proof": good, "gaps.proof": gaps, "forged.proof": forged });
  await page.locator(".notice.bad").getByText("3 files: 1 valid, 1 with a warning, 1 failed").waitFor();
  for (const [name, tone] of Object.entries({ good: "good", gaps: "warning", forged: "bad" })) {
    const notices = page.getByRole("region", { name: `${name}.proof` }).locator(".notice");
    assert.equal(await notices.getAttribute("class"), `notice ${tone}`);
  }
});

test("a double click asks and approves once, and the buttons show that they are working", async () => {
  /** @type {() => void} */
  let letThrough = () => undefined;
  await context.route(/parts\/(request|approve)$/, async (route) => {
    await new Promise((resolve) => {
      letThrough = () => resolve(undefined);
    });
    await route.continue();
  });
  const twice = async (/** @type {Page} */ page, /** @type {string} */ name, /** @type {string} */ working) => {
    await Promise.all([
      page.waitForRequest(/parts\/(request|approve)$/),
      page.getByRole("button", { name }).dblclick(),
    ]);
    await sees(page, working);
    assert.ok(await page.getByRole("button", { name }).isDisabled());
    letThrough();
  };
  const reader = await open(READER_URL, `#/event?index=${GUARDED_INDEX}`);
  await reader.getByLabel("Reason").fill("case 115");
  await twice(reader, "Ask the custodians", "Asking…");
  await sees(reader, "needs 2 more approvals");
  const custodians = await open(CUSTODIANS_URL, "#/chain");
  await custodians.getByLabel("Release the share of legal").check();
  await twice(custodians, "Approve as legal", "Approving…");
  await sees(custodians, "needs 1 more approval");
  assert.deepEqual(["moloch.release.request", "moloch.release.approve"].map(systemEvents), [1, 1]);
  await context.unrouteAll();
});

test("a long list of readers wraps, and a phone shows each row's actor", async () => {
  for (const number of [1, 2, 3, 4, 5, 6]) {
    moloch("key", "new", `security-operations-centre-${number}`, "--role", "reader", "-o", `${number}.key`);
    moloch("admin", "add-key", `${number}.key.pub`);
  }
  const index = append("--type", "com.example.identity.session.start", "--actor", "on-a-phone");
  const page = await open(READER_URL, `#/event?index=${index}`);
  await sees(page, "security-operations-centre-6");
  assert.ok(await page.locator(".fields-table .scroll").evaluate((box) => box.scrollWidth <= box.clientWidth));

  await page.setViewportSize({ width: 375, height: 700 });
  await page.evaluate(() => location.assign("#/events"));
  const actor = await page.locator("#rows").getByText("on-a-phone").boundingBox();
  assert.ok(actor && actor.x + actor.width <= 375);
});
