import { type ReactNode, useState } from "react";

import { Rest } from "../../text/Rest";
import { Visible } from "../../text/Visible";

const LINES_AT_ONCE = 1000;

interface Props {
  lines: string[];
  /** What stands beside a line. One that has something begins a group. */
  margin?: (at: number) => ReactNode;
}

export function Lines({ lines, margin }: Props): ReactNode {
  const [most, setMost] = useState(LINES_AT_ONCE);
  if (lines.length === 0) return <p className="panel-note">The file is empty.</p>;
  return (
    <div className="memory-lines">
      {lines.slice(0, most).map((line, at) => (
        <div key={at} className="memory-line">
          {margin && <div className="memory-margin">{margin(at)}</div>}
          <div className="diff diff-line grow">
            <span className="line-number">{at + 1}</span>
            <span className="line-text">
              <Visible text={line} />
            </span>
          </div>
        </div>
      ))}
      <Rest count={lines.length - most} noun="line" onShow={() => setMost(most * 4)} />
    </div>
  );
}
