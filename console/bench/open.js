// Times one opening of a session in Chromium, for `cargo xtask bench console`.
// Arguments: the session's address, a key, and the step that must be on the screen.
// It prints the milliseconds from the start of the navigation until that step has its diff, and the
// session's changed files are listed.

import { existsSync } from "node:fs";
import process from "node:process";
import { URL } from "node:url";

import { chromium } from "@playwright/test";

/* global document, performance */

const [address = "", key = "", step = ""] = process.argv.slice(2);

const executablePath = (process.env.PATH ?? "")
  .split(":")
  .map((directory) => `${directory}/chromium`)
  .find(existsSync);
if (!executablePath) throw new Error("this benchmark needs chromium on PATH");

const browser = await chromium.launch({ executablePath, args: ["--disable-gpu"] });
try {
  const page = await browser.newPage({ viewport: { width: 1360, height: 860 } });
  // Signs in, and keeps the browser's own start out of the measurement.
  const home = await page.goto(new URL(`/console/#key=${key}`, address).href);
  if (home && !home.ok()) throw new Error(await home.text());
  await page.getByRole("table", { name: "Sessions" }).waitFor();

  await page.goto(address, { waitUntil: "commit" });
  const ready = [`[aria-label="Step ${step}"] .diff`, `[aria-label="Changed files"]`];
  const shownAt = await page.waitForFunction(
    (selectors) => selectors.every((it) => document.querySelector(it)) && performance.now(),
    ready,
  );
  process.stdout.write(`${await shownAt.jsonValue()}\n`);
} finally {
  await browser.close();
}
