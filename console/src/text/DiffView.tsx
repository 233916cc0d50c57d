import "./text.css";

import { type ReactNode, useMemo, useState } from "react";

import { Segmented } from "../ui";
import { type Hunk, hunksBetween, type Line, linesOf, sideBySide } from "./hunks";
import { Rest } from "./Rest";
import { Visible } from "./Visible";

export type Layout = "unified" | "split";

const LINES_AT_ONCE = 400;
const SIGNS = { added: "+", removed: "−", same: "", gap: "" };

export function LayoutSwitch(props: { value: Layout; onChange: (to: Layout) => void }): ReactNode {
  return (
    <Segmented label="Layout" options={{ unified: "Unified", split: "Side by side" }} {...props} />
  );
}

/** The difference between two texts. */
export function DiffView(props: { before: string; after: string; layout?: Layout }): ReactNode {
  const { before, after, layout } = props;
  const hunks = useMemo(() => hunksBetween(before, after), [before, after]);
  return (
    <div className="panel">
      {hunks.length ? (
        <Hunks hunks={hunks} layout={layout} />
      ) : (
        <p className="panel-note">No difference.</p>
      )}
    </div>
  );
}

interface HunksProps {
  hunks: Hunk[];
  layout?: Layout;
  /** How many lines to show until someone asks for more. */
  atFirst?: number;
}

export function Hunks({
  hunks,
  layout = "unified",
  atFirst = LINES_AT_ONCE,
}: HunksProps): ReactNode {
  const all = useMemo(() => linesOf(hunks), [hunks]);
  const [most, setMost] = useState(atFirst);
  const lines = all.slice(0, most);
  return (
    <>
      <div className="diff" data-layout={layout}>
        {layout === "unified"
          ? lines.map((line, at) => (
              <Cells key={at} line={line} numbers={[line.before, line.after]} />
            ))
          : sideBySide(lines).map(([left, right], at) => (
              <div className="diff-pair" key={at}>
                <Cells line={left} numbers={[left?.before]} />
                <Cells line={right} numbers={[right?.after]} />
              </div>
            ))}
      </div>
      <Rest
        count={all.length - most}
        noun="line"
        onShow={() => setMost(Math.max(most * 4, LINES_AT_ONCE))}
      />
    </>
  );
}

function Cells({ line, numbers }: { line?: Line; numbers: (number | undefined)[] }): ReactNode {
  return (
    <div className="diff-line" data-kind={line?.kind ?? "absent"}>
      {numbers.map((number, at) => (
        <span key={at} className="line-number">
          {number}
        </span>
      ))}
      <span className="diff-sign">{line && SIGNS[line.kind]}</span>
      <span className="line-text">{line && <Visible text={line.text.replace(/\r$/, "␍")} />}</span>
    </div>
  );
}
