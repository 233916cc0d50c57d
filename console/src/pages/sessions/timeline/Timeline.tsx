import "./timeline.css";

import { ArrowDown, LoaderCircle, MessageSquare, Snowflake } from "lucide-react";
import { type ReactNode, useEffect, useEffectEvent, useMemo, useState } from "react";
import { useLocation, useSearchParams } from "wouter";

import { Markdown } from "../../../text/Markdown";
import { visibleProse } from "../../../text/Visible";
import { Button, Empty, ErrorNote, Loading, Note, useShortcuts } from "../../../ui";
import { ApprovalCard } from "../../approvals/ApprovalCard";
import { ForkDialog, RewindDialog } from "../branching";
import { approvalOf, pageOf, route, useRights, wholeNumber } from "../session";
import type { Entry, Head } from "../types";
import { Composer } from "./Composer";
import { Overview } from "./Overview";
import type { FeedState, Place } from "./feed";
import type { Item } from "./items";
import { Message, Rows } from "./Rows";
import { type Scene, SceneContext } from "./scene";
import { useFeed } from "./useFeed";
import { useScroll } from "./useScroll";

/** A window that follows the log starts afresh past this size, so a long watch stays light. */
const MOST_ENTRIES = 1200;

function itemAt(
  { step, seq }: Place,
  log: string,
  entries: Entry[],
  items: Item[],
): Item | undefined {
  const isOwn = ({ event: { id } }: Entry): boolean => id.session === log;
  const entry = entries.find((it) => isOwn(it) && it.event.id.seq === seq);
  const number = step ?? entry?.step;
  if (number === 0)
    return entries[0]?.event.body.type === "created"
      ? items.find((it) => it.kind === "message")
      : undefined;
  if (number) return items.find((it) => it.kind === "step" && it.number === number);
  return (
    entry && items.find(({ latest }) => isOwn(latest) && latest.event.id.seq >= entry.event.id.seq)
  );
}

/** Whether this step has its number only since a rewind after the time `at`. */
function isSuccessor(item: Item | undefined, at: number, entries: Entry[]): boolean {
  if (item?.kind !== "step" || item.number === null) return false;
  const start = entries.findIndex((it) => it.call?.id === item.call.id);
  // The rewind may lie before the window, but then the turn that asked for the step is later too.
  return entries
    .slice(0, Math.max(start, 0))
    .some(({ event }) => ["rewound", "turn"].includes(event.body.type) && event.at > at);
}

export function Timeline({ head }: { head: Head }): ReactNode {
  const { session } = head;
  const { log_id: log, is_running: isLive } = session;
  const [base, isSubAgent] = [route(session), session.summary.parent !== null];
  const { direct, own } = useRights(session);
  const [, navigate] = useLocation();
  const [given] = useSearchParams();
  const step = wholeNumber(given.get("step"));
  const seq = step === undefined ? wholeNumber(given.get("seq")) : undefined;
  const hasPlace = (step ?? seq) !== undefined;
  const [feed, state, items] = useFeed(base, log, isSubAgent);
  const { entries, before, after, isLoading, error } = state;
  const { viewport, isPinned, isBehind, pin, hold } = useScroll(!hasPlace, !after);
  const [dialog, setDialog] = useState<{ Kind: typeof ForkDialog; step: number }>();
  const found = hasPlace ? itemAt({ step, seq }, log, entries ?? [], items) : undefined;
  const at = step === undefined ? undefined : wholeNumber(given.get("at"));
  const isLeftBehind = at !== undefined && isSuccessor(found, at, entries ?? []);
  const chosen = isLeftBehind ? undefined : found;

  const goToPlace = useEffectEvent(() => {
    pin(!hasPlace);
    if (hasPlace ? !found : !entries || after || error) void feed.open({ step, seq });
  });
  useEffect(() => goToPlace(), [step, seq]);

  const chosenKey = chosen?.key;
  useEffect(() => {
    const row = viewport.current?.querySelector<HTMLElement>("li[aria-current]");
    if (!row) return;
    hold(row);
    if (!row.contains(document.activeElement)) row.focus({ preventScroll: true });
  }, [chosenKey, viewport, hold]);

  const isOverfull = isPinned && !chosen && (entries?.length ?? 0) > MOST_ENTRIES;
  useEffect(() => {
    if (isOverfull) void feed.open();
  }, [isOverfull, feed]);

  const scene = useMemo(
    (): Scene => ({
      route: base,
      log,
      isSubAgent,
      isLive,
      browse: (step) => navigate(`/sessions/${log}/files?step=${step}`),
      fork: direct ? (step) => setDialog({ Kind: ForkDialog, step }) : undefined,
      rewind: own ? (step) => setDialog({ Kind: RewindDialog, step }) : undefined,
      onToggle: () => pin(false),
    }),
    [base, log, isSubAgent, isLive, direct, own, navigate, pin],
  );

  const number = chosen?.kind === "step" ? chosen.number : isLeftBehind ? null : step;
  const onChosen = (action?: (step: number) => void) => () =>
    typeof number === "number" && action?.(number);
  function move(by: number): void {
    const last = Math.max(
      session.summary.steps,
      ...items.map((it) => (it.kind === "step" && it.result ? (it.number ?? 0) : 0)),
    );
    const step = Math.min(last, Math.max(0, typeof number === "number" ? number + by : last));
    navigate(pageOf(session, "", { step }), { replace: true });
  }
  useShortcuts({
    j: () => move(1),
    k: () => move(-1),
    b: onChosen(scene.browse),
    f: onChosen(scene.fork),
    r: onChosen(scene.rewind),
  });

  function showLatest(): void {
    if (hasPlace) navigate(pageOf(session), { replace: true });
    else if (after || error) void feed.open();
    pin(true);
  }

  async function showOlder(): Promise<void> {
    pin(false);
    // A browser holds the view still as rows come in above it, except at the very top.
    viewport.current?.scrollBy(0, 1);
    await feed.older();
  }

  return (
    <div className="timeline">
      <div className="timeline-main">
        {state.isCutOff && (
          <div className="timeline-float top" role="status">
            <Note tone="warn">The connection to the server is lost. Reconnecting…</Note>
          </div>
        )}
        <div
          className="timeline-scroll"
          ref={viewport}
          role="region"
          aria-label="Conversation"
          tabIndex={0}
        >
          <div className="timeline-column">
            {before && (
              <div className="more">
                <Button small disabled={isLoading} onClick={showOlder}>
                  Show earlier steps
                </Button>
              </div>
            )}
            {!entries && !error && <Loading />}
            <SceneContext value={scene}>
              <Rows label="Timeline" items={items} chosen={chosen} />
            </SceneContext>
            {after ? (
              <div className="more">
                <Button small disabled={isLoading} onClick={() => feed.newer()}>
                  Show later steps
                </Button>
              </div>
            ) : (
              entries && <Present head={head} state={state} items={items} />
            )}
          </div>
        </div>
        <div className="timeline-foot">
          {entries && isBehind && (
            <div className="timeline-float bottom">
              <Button small icon={ArrowDown} onClick={showLatest}>
                Latest
              </Button>
            </div>
          )}
          {isLeftBehind && (
            <Note tone="warn">
              A rewind has left that step behind. The present step {step} is another one.
            </Note>
          )}
          {error !== undefined && (
            <div className="row">
              <div className="grow">
                <ErrorNote error={error} />
              </div>
              <Button onClick={showLatest}>Show the latest steps</Button>
            </div>
          )}
          {direct && session.summary.kind === "agent" && (
            <Composer
              session={session}
              onSent={(id, text) => {
                feed.expect(id, text);
                showLatest();
              }}
            />
          )}
        </div>
      </div>
      <Overview head={head} state={state} />
      {dialog && (
        <dialog.Kind session={session} step={dialog.step} onClose={() => setDialog(undefined)} />
      )}
    </div>
  );
}

/** What follows the last event: the answer being written, and whatever waits. */
function Present({
  head: { session },
  state,
  items,
}: {
  head: Head;
  state: FeedState;
  items: Item[];
}): ReactNode {
  const approval = approvalOf(session);
  const isBlank =
    !session.is_running &&
    !state.before &&
    state.queued.length === 0 &&
    items.every((it) => it.kind === "event");
  return (
    <div className="present stack">
      {isBlank && (
        <Empty icon={MessageSquare} title="Nothing has happened yet">
          The timeline fills as soon as the session gets a message.
        </Empty>
      )}
      {state.draft && <Markdown text={state.draft} />}
      {session.is_running && !state.isCutOff && (
        <div className="remark" data-tone="neutral" role="status">
          <LoaderCircle size={13} className="spin" aria-hidden />
          {visibleProse(state.activity ?? "Working…")}
          {state.isFrozen && (
            <>
              <Snowflake size={13} aria-hidden /> Sandbox frozen until its next call
            </>
          )}
        </div>
      )}
      {approval && (
        <ApprovalCard
          key={`${approval.id.session}-${approval.id.seq}`}
          waiting={{ session_id: session.id, approval }}
        />
      )}
      {state.queued.map(({ id, text }) => (
        <Message key={id} by="You" aside="queued" text={text} />
      ))}
    </div>
  );
}
