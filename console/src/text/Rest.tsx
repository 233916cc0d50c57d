import type { ReactNode } from "react";

import { plural } from "./format";

/** Stands for what was left out of something long. */
export function Rest(props: { count: number; noun: string; onShow: () => void }): ReactNode {
  if (props.count <= 0) return null;
  return (
    <button type="button" className="rest" onClick={props.onShow}>
      {plural(props.count, `more ${props.noun}`)}
    </button>
  );
}
