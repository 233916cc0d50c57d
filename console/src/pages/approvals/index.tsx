import { CircleCheck } from "lucide-react";
import { type ReactNode, useRef, useState } from "react";

import { Button, Empty, ErrorNote, Loaded, More, Page, useShortcuts } from "../../ui";
import { ApprovalCard } from "./ApprovalCard";
import { idOf, useWaiting, type Waiting } from "./waiting";

export default function ApprovalsPage(): ReactNode {
  const list = useWaiting();
  const waiting = list.data ?? [];
  // A card keeps its place once it is answered, so that none slides under a finger.
  const [shown, setShown] = useState<Waiting[]>([]);
  const [shownIds, waitingIds] = [new Set(shown.map(idOf)), new Set(waiting.map(idOf))];
  const arrived = waiting.filter((it) => !shownIds.has(idOf(it)));
  if (arrived.length > 0) setShown([...shown, ...arrived]);

  const inbox = useRef<HTMLDivElement>(null);
  function move(by: number): void {
    const cards = [...(inbox.current?.querySelectorAll("article") ?? [])];
    const at = cards.findIndex((card) => card.contains(document.activeElement));
    cards[Math.max(0, at + by)]?.focus();
  }
  useShortcuts({ j: () => move(1), k: () => move(-1) });

  return (
    <Page title="Approvals" about="Calls that wait for a person, oldest first.">
      <Loaded query={list}>
        {() => (
          <div className="inbox stack" ref={inbox}>
            {shown.length === 0 && (
              <Empty icon={CircleCheck} title="Nothing waits for approval">
                A call appears here when it matches a rule under <code>permissions.ask</code>, in
                any session that you can see.
              </Empty>
            )}
            {shown.map((it) => (
              <ApprovalCard key={idOf(it)} waiting={it} isOver={!waitingIds.has(idOf(it))} />
            ))}
            <ErrorNote error={list.error} />
            <More list={list} />
            {shown.length > waiting.length && (
              <div className="more">
                <Button kind="quiet" onClick={() => setShown(waiting)}>
                  Clear answered
                </Button>
              </div>
            )}
          </div>
        )}
      </Loaded>
    </Page>
  );
}
