// What people type, against the functions that read it. These need no browser.

import { expect, test } from "@playwright/test";

import { parseQuota, spellQuota } from "../src/pages/members/member";
import { asStored, asTyped } from "../src/text/typing";

test("any text is stored as it was typed, and an untouched one as it was", () => {
  let seed = 1;
  const below = (limit: number): number => (seed = (seed * 48_271) % 2_147_483_647) % limit;
  const textOf = (pieces: string[]): string =>
    Array.from({ length: below(12) }, () => pieces[below(pieces.length)]).join("");
  const wrong = [];
  for (let round = 0; round < 5000; round++) {
    const stored = (below(2) ? "\uFEFF" : "") + textOf(["a", "b", "\n", "\r\n", "\r"]);
    const typed = textOf(["a", "b", "\n"]);
    if (asStored(asTyped(stored), stored) !== stored) wrong.push({ stored });
    if (asTyped(asStored(typed, stored)) !== typed) wrong.push({ stored, typed });
  }
  expect(wrong).toEqual([]);
});

test("a new line gets the file's usual ending", () => {
  expect(asStored("a\nnew\nb\nc\n", "a\r\nb\nc\r\n")).toBe("a\r\nnew\r\nb\nc\r\n");
});

test("a quota is read as people write it, and spelt exactly", () => {
  expect(["50M", " 1.5 m", "2b", "1234", "", "none"].map((it) => parseQuota("tokens", it))).toEqual(
    [50e6, 1.5e6, 2e9, 1234, null, null],
  );
  expect(["2 GiB", "2GB", "2g"].map((it) => parseQuota("bytes", it))).toEqual(
    Array(3).fill(2 ** 31),
  );
  for (const unclear of ["1,5M", "1.000", "-1", "5x", "lots"]) {
    expect(() => parseQuota("tokens", unclear)).toThrow("like 50M");
  }
  for (const amount of [0, 999, 1024, 50_000_001, 3 * 2 ** 30]) {
    expect(parseQuota("bytes", spellQuota("bytes", amount))).toBe(amount);
    expect(parseQuota("tokens", spellQuota("tokens", amount))).toBe(amount);
  }
});
