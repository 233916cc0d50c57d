/** Diffs as rows to draw. */

import { structuredPatch, type StructuredPatchHunk } from "diff";

export type Hunk = StructuredPatchHunk;

export interface Line {
  kind: "same" | "added" | "removed" | "gap";
  text: string;
  before?: number;
  after?: number;
}

const MOST_MILLISECONDS = 1000;

/** Texts that differ too much to align in time are shown as one replacing the other. */
export function hunksBetween(before: string, after: string): Hunk[] {
  const options = { context: 3, timeout: MOST_MILLISECONDS };
  const patch = structuredPatch("", "", before, after, "", "", options);
  if (patch) return patch.hunks;
  const removed = before.split("\n").map((line) => `-${line}`);
  const added = after.split("\n").map((line) => `+${line}`);
  const sizes = { oldLines: removed.length, newLines: added.length };
  return [{ oldStart: 1, newStart: 1, ...sizes, lines: [...removed, ...added] }];
}

export function linesOf(hunks: Hunk[]): Line[] {
  return hunks.flatMap((hunk, at) => {
    let [before, after] = [hunk.oldStart, hunk.newStart];
    const lines = hunk.lines.map((line): Line => {
      const text = line.slice(1);
      if (line.startsWith("+")) return { kind: "added", text, after: after++ };
      if (line.startsWith("-")) return { kind: "removed", text, before: before++ };
      if (line.startsWith("\\")) return { kind: "gap", text: text.trim() };
      return { kind: "same", text, before: before++, after: after++ };
    });
    return at > 0 ? [{ kind: "gap", text: "⋯" }, ...lines] : lines;
  });
}

type Pair = [left: Line | undefined, right: Line | undefined];

/** Sets each run of removed lines beside the added ones that follow it. */
export function sideBySide(lines: Line[]): Pair[] {
  const pairs: Pair[] = [];
  let unmatched = 0;
  for (const line of lines) {
    const waiting = pairs[unmatched];
    if (line.kind === "removed") {
      pairs.push([line, undefined]);
    } else if (line.kind === "added" && waiting) {
      waiting[1] = line;
      unmatched++;
    } else {
      unmatched = pairs.push([line.kind === "added" ? undefined : line, line]);
    }
  }
  return pairs;
}
