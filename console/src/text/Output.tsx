import "./text.css";

import { type ReactNode, useMemo, useState } from "react";

import { linesOfOutput, type Run } from "./ansi";
import { Rest } from "./Rest";
import { visibleProse } from "./Visible";

/** Of a long output, the first lines and the last: a command's verdict is at its end. */
const HEAD = 4;
const TAIL = 10;

export function Output({ text }: { text: string }): ReactNode {
  const lines = useMemo(() => linesOfOutput(text), [text]);
  const [head, setHead] = useState(HEAD);
  const hidden = lines.length - head - TAIL;
  if (hidden < HEAD) return <Lines lines={lines} />;
  return (
    <div>
      <Lines lines={lines.slice(0, head)} />
      <Rest count={hidden} noun="line" onShow={() => setHead(head + 2000)} />
      <Lines lines={lines.slice(-TAIL)} />
    </div>
  );
}

function Lines({ lines }: { lines: Run[][] }): ReactNode {
  const draw = ({ text, look }: Run, at: number): ReactNode =>
    look ? (
      <span key={at} className={look}>
        {visibleProse(text)}
      </span>
    ) : (
      visibleProse(text)
    );
  return <pre className="output">{lines.map((runs) => [runs.map(draw), "\n"])}</pre>;
}
