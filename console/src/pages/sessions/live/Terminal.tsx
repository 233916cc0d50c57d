import { SquareTerminal } from "lucide-react";
import { type ReactNode, useEffect, useRef, useState } from "react";

import { Button, Empty } from "../../../ui";
import { route } from "../session";
import type { Session } from "../types";
import { Company } from "./Company";
import { type Connection, leaveOnShiftEscape } from "./connection";
import { ConnectionBar } from "./ConnectionBar";
import { runShell } from "./shell";

export default function Terminal({
  session,
  isHidden,
}: {
  session: Session;
  isHidden: boolean;
}): ReactNode {
  const screen = useRef<HTMLDivElement>(null);
  /** Counts the shells that were asked for, and is 0 while none is wanted. */
  const [shell, setShell] = useState(0);
  const [connection, setConnection] = useState<Connection>({ state: "opening" });
  const address = route(session, "terminal");

  useEffect(() => {
    if (!shell || !screen.current) return;
    const control = new AbortController();
    setConnection({ state: "opening" });
    runShell(screen.current, address, control.signal, setConnection).catch((error: unknown) => {
      if (!control.signal.aborted) setConnection({ state: "failed", error });
    });
    return () => control.abort();
  }, [shell, address]);

  const another = (): void => setShell(shell + 1);
  const isOver = connection.state === "ended" || connection.state === "failed";
  return (
    <div className="session-body stack" hidden={isHidden}>
      {shell === 0 ? (
        <Empty
          icon={SquareTerminal}
          title="A shell in this session's sandbox"
          action={
            <Button kind="primary" onClick={another}>
              Open a terminal
            </Button>
          }
        >
          You get the agent&apos;s rights and network. Your changes to files become part of the
          session, and the agent is told that you were there.
        </Empty>
      ) : (
        <>
          <ConnectionBar connection={connection} open="Connected" takesKeys>
            {isOver ? (
              <Button onClick={another}>Open another</Button>
            ) : (
              <Button onClick={() => setShell(0)}>Close the terminal</Button>
            )}
          </ConnectionBar>
          {!isOver && <Company session={session} shares="its files" />}
          <div
            className="screen terminal-screen"
            data-takes-keys
            onKeyDownCapture={leaveOnShiftEscape}
          >
            <div ref={screen} />
          </div>
        </>
      )}
    </div>
  );
}
