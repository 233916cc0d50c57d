// How the tests of a session's pages find their way around them.

import type { Locator, Page } from "@playwright/test";
import { bash, type Turn } from "./harness";

export const pageOf = (session: string, rest = ""): string =>
  `/sessions/${session.replace("sesn_", "")}${rest}`;

export const timeline = (page: Page): Locator => page.getByRole("list", { name: "Timeline" });

export const step = (page: Page, number: number): Locator =>
  timeline(page).locator(`:scope > li > [aria-label="Step ${number}"]`);

export const tab = (page: Page, name: string): Locator =>
  page.getByRole("navigation", { name: "Session" }).getByRole("link", { name });

export const status = (page: Page): Locator => page.locator(".session-head .badge");

/** The numbers of the steps that are drawn, in order. */
export const numbers = (page: Page): Locator =>
  timeline(page).locator(":scope > li > .step > .step-head > .step-number");

export const range = (first: number, last: number): string[] =>
  Array.from({ length: last - first + 1 }, (_, at) => String(first + at));

/** Step N appends "line N" to lines.txt. */
export const appending = (first: number, last: number): Turn[] =>
  range(first, last).map((number) => bash(`echo line ${number} >> lines.txt`));

export async function say(page: Page, text: string): Promise<void> {
  const field = page.getByRole("textbox", { name: "Message", exact: true });
  await field.fill(text);
  await field.press("Enter");
}

export async function downloaded(
  page: Page,
  button: string,
): Promise<{ name: string; file: string }> {
  const [download] = await Promise.all([
    page.waitForEvent("download"),
    page.getByRole("button", { name: button }).click(),
  ]);
  return { name: download.suggestedFilename(), file: await download.path() };
}
