import RFB from "@novnc/novnc";
import { Eye, Hand, Monitor } from "lucide-react";
import { type ReactNode, useEffect, useRef, useState } from "react";

import { openSocket } from "../../../api/socket";
import { Button, Empty } from "../../../ui";
import { route, useRights } from "../session";
import type { Session } from "../types";
import { Company } from "./Company";
import { type Connection, endOf, leaveOnShiftEscape } from "./connection";
import { ConnectionBar } from "./ConnectionBar";

/** The server drops a watcher's keys and pointer, so taking over is a new connection. */
async function showDesktop(
  element: HTMLElement,
  address: string,
  control: boolean,
  signal: AbortSignal,
  report: (connection: Connection) => void,
): Promise<void> {
  const socket = await openSocket(address, { control: control || undefined }, signal);
  const viewer = new RFB(element, socket);
  viewer.viewOnly = !control;
  viewer.focusOnClick = control;
  viewer.scaleViewport = true;
  viewer.background = "none";
  viewer.addEventListener("connect", () => {
    if (control) viewer.focus();
    report({ state: "open" });
  });
  socket.addEventListener("close", (event) => signal.aborted || report(endOf(event)));
}

export default function Desktop({ session }: { session: Session }): ReactNode {
  const { direct } = useRights(session);
  const screen = useRef<HTMLDivElement>(null);
  // Watching starts a sandbox, so only one that is at work is joined unasked.
  const [wanted, setWanted] = useState(session.is_running ? { control: false } : undefined);
  const [connection, setConnection] = useState<Connection>({ state: "opening" });
  const address = route(session, "desktop");

  useEffect(() => {
    const element = screen.current;
    if (!wanted || !element) return;
    const leave = new AbortController();
    setConnection({ state: "opening" });
    showDesktop(element, address, wanted.control, leave.signal, setConnection).catch(
      (error: unknown) => {
        if (!leave.signal.aborted) setConnection({ state: "failed", error });
      },
    );
    return () => {
      leave.abort();
      // noVNC takes its screen out only once the socket has closed.
      for (const old of element.children) old.setAttribute("hidden", "");
    };
  }, [wanted, address]);

  const watch = (): void => setWanted({ control: false });
  if (!wanted) {
    return (
      <div className="session-body">
        <Empty
          icon={Monitor}
          title="This session's desktop"
          action={
            <Button kind="primary" onClick={watch}>
              Watch the desktop
            </Button>
          }
        >
          {direct
            ? "Its sandbox is started if need be. You can then take over the pointer and the keyboard."
            : "You can watch it while its sandbox runs."}
        </Empty>
      </div>
    );
  }
  const isOver = connection.state === "ended" || connection.state === "failed";
  const controls = wanted.control && !isOver;
  return (
    <div className="session-body stack">
      <ConnectionBar
        connection={connection}
        open={controls ? "You have control" : "Watching"}
        takesKeys={controls}
      >
        {isOver && <Button onClick={watch}>Connect again</Button>}
        {controls && (
          <Button icon={Eye} onClick={watch}>
            Hand back
          </Button>
        )}
        {direct && !controls && !isOver && (
          <Button kind="primary" icon={Hand} onClick={() => setWanted({ control: true })}>
            Take over
          </Button>
        )}
      </ConnectionBar>
      {controls && <Company session={session} shares="the pointer and the keyboard" />}
      <div
        className="screen"
        role="group"
        aria-label="Desktop"
        data-control={controls}
        data-takes-keys
        onKeyDownCapture={leaveOnShiftEscape}
      >
        <div ref={screen} />
      </div>
    </div>
  );
}
