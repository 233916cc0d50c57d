/** A text area turns every line ending into LF, so an edit needs the file's own put back. */

import { diffArrays } from "diff";

const BOM = "\uFEFF";
const ENDING = /\r\n|\r|\n/g;
const MOST_MILLISECONDS = 2000;

/** The text as a person types it. */
export function asTyped(stored: string): string {
  return (stored.startsWith(BOM) ? stored.slice(1) : stored).replace(ENDING, "\n");
}

/** Lines that `stored` has too keep their endings, and the others get its most usual one. */
export function asStored(typed: string, stored: string): string {
  const endings: string[] = stored.match(ENDING) ?? [];
  const count = (ending: string): number => endings.filter((it) => it === ending).length;
  const [usual = "\n"] = ["\n", "\r\n", "\r"].sort((a, b) => count(b) - count(a));
  const lines = typed.split("\n");
  const chosen = lines.map(() => usual);

  if (count(usual) < endings.length) {
    const parts = diffArrays(asTyped(stored).split("\n"), lines, { timeout: MOST_MILLISECONDS });
    let [before, after] = [0, 0];
    for (const { added, removed, count: length } of parts ?? []) {
      for (let at = 0; !added && !removed && at < length; at++) {
        chosen[after + at] = endings[before + at] ?? usual;
      }
      if (!added) before += length;
      if (!removed) after += length;
    }
  }
  const ended = lines.map((line, at) => {
    if (at === lines.length - 1) return line;
    // A CR, and the LF of an empty line after it, would read as one ending.
    const wouldJoin = chosen[at] === "\r" && lines[at + 1] === "" && chosen[at + 1] === "\n";
    return line + (wouldJoin && at + 2 < lines.length ? "\r\n" : chosen[at]);
  });
  return (stored.startsWith(BOM) ? BOM : "") + ended.join("");
}
