import type { ReactNode } from "react";

import { visibleProse } from "../../../text/Visible";
import { Badge, ErrorNote } from "../../../ui";
import type { Connection } from "./connection";

interface Props {
  connection: Connection;
  /** The words for an open connection. */
  open: string;
  takesKeys: boolean;
  children: ReactNode;
}

export function ConnectionBar({ connection, open, takesKeys, children }: Props): ReactNode {
  const { state } = connection;
  return (
    <>
      <div className="row wrap">
        <div className="row wrap grow muted small" role="status">
          <Badge tone={state === "open" ? "good" : "neutral"}>
            {state === "open" ? open : state === "opening" ? "Connecting…" : "Disconnected"}
          </Badge>
          {state === "ended" && visibleProse(connection.why)}
          {state === "open" && takesKeys && (
            <span className="wide-only">
              <kbd>Shift</kbd> <kbd>Esc</kbd> gives the keyboard back to the page
            </span>
          )}
        </div>
        {children}
      </div>
      {state === "failed" && <ErrorNote error={connection.error} />}
    </>
  );
}
