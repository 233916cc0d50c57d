import { type ReactNode, useMemo } from "react";

import { Hunks, type Layout } from "../../text/DiffView";
import { hunksBetween } from "../../text/hunks";
import { textOf } from "./encoding";
import type { File } from "./model";

interface Props {
  before: File | null;
  after: File | null;
  layout?: Layout;
}

/** What lines alone do not show. */
function remarks(before: File | null, after: File | null): string[] {
  if (!after) return before ? ["The file is deleted."] : [];
  const said: string[] = [];
  const [from, to] = [textOf(before).encoding, textOf(after).encoding];
  if (after.executable !== Boolean(before?.executable)) {
    said.push(after.executable ? "It is made executable." : "It is no longer executable.");
  }
  if (before && from !== to) said.push(`Its encoding changes from ${from} to ${to}.`);
  if (!before && !after.content) said.push("An empty file is made.");
  return said;
}

/** It goes inside a panel. */
export function FileDiff({ before, after, layout }: Props): ReactNode {
  const [from, to] = [textOf(before).text, textOf(after).text];
  const hunks = useMemo(() => hunksBetween(from, to), [from, to]);
  const said = remarks(before, after).join(" ") || (hunks.length === 0 && "No difference.");
  return (
    <div>
      {said && <p className="panel-note">{said}</p>}
      <Hunks hunks={hunks} layout={layout} />
    </div>
  );
}
