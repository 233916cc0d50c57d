import { MessagesSquare, Plus, SearchX } from "lucide-react";
import { type ReactNode, useEffect, useRef, useState } from "react";
import { Link, useSearchParams } from "wouter";

import { useMe, useRole } from "../../account/me";
import { useList } from "../../api/queries";
import { compact, dollars } from "../../text/format";
import { visibleProse } from "../../text/Visible";
import {
  Button,
  Checkbox,
  type Column,
  Empty,
  Loaded,
  More,
  Page,
  Segmented,
  Table,
  Time,
  useShortcuts,
} from "../../ui";
import { NewSession } from "./NewSession";
import { pageOf, SESSIONS, shortId, titleOf, tokensOf } from "./session";
import { Status } from "./Status";
import type { Session } from "./types";

const STATES: Record<string, string> = {
  "": "All",
  running: "Running",
  waiting: "Waiting",
  failed: "Failed",
  idle: "Idle",
};
const TYPING_MILLISECONDS = 200;

const OWNER: Column<Session> = {
  title: "Owner",
  wideOnly: true,
  cell: (it) => <span className="nowrap">{it.owner}</span>,
};

const COLUMNS: Column<Session>[] = [
  { title: "Session", kind: "main", cell: (it) => <Name session={it} /> },
  { title: "Status", cell: (it) => <Status session={it} /> },
  OWNER,
  {
    title: "Steps",
    kind: "number",
    wideOnly: true,
    cell: (it) => it.summary.steps.toLocaleString("en"),
  },
  { title: "Tokens", kind: "number", wideOnly: true, cell: (it) => compact(tokensOf(it)) },
  {
    title: "Cost",
    kind: "number",
    wideOnly: true,
    cell: ({ summary }) => (summary.cost ? dollars(summary.cost) : "–"),
  },
  { title: "Updated", kind: "number", wideOnly: true, cell: (it) => <Time at={it.updated_at} /> },
];

function Name({ session }: { session: Session }): ReactNode {
  const { root, model } = session.summary;
  const about = [root.split("/").at(-1), model, session.is_shared && "shared"].filter(Boolean);
  return (
    <>
      <Link className="row-link" to={pageOf(session)}>
        {titleOf(session)}
      </Link>
      <div className="muted small truncate">
        <span className="mono">{shortId(session)}</span>
        {about.map((it) => ` · ${visibleProse(String(it))}`)}
      </div>
    </>
  );
}

function useSettled(text: string): string {
  const [settled, setSettled] = useState(text);
  useEffect(() => {
    const timer = setTimeout(() => setSettled(text), TYPING_MILLISECONDS);
    return () => clearTimeout(timer);
  }, [text]);
  return settled;
}

export function SessionList(): ReactNode {
  const { user, mode } = useMe();
  const isTeam = mode === "server";
  const mayStart = useRole("member");
  const [given, setGiven] = useSearchParams();
  const [isStarting, setIsStarting] = useState(false);
  const searchField = useRef<HTMLInputElement>(null);
  const search = given.get("search") ?? "";
  const filters = {
    search: useSettled(search.trim()),
    state: given.get("state"),
    owner: given.get("owner"),
  };
  const list = useList<Session>(
    SESSIONS,
    { ...filters, limit: 50 },
    { refetchInterval: 4000, keepsLast: true },
  );
  useShortcuts({ "/": () => searchField.current?.focus(), n: () => setIsStarting(mayStart) });

  function filter(name: string, value: string): void {
    const next = new URLSearchParams(given);
    if (value) next.set(name, value);
    else next.delete(name);
    setGiven(next, { replace: true });
  }

  const start = mayStart && (
    <Button kind="primary" icon={Plus} onClick={() => setIsStarting(true)}>
      New session
    </Button>
  );
  const nothing = Object.values(filters).some(Boolean) ? (
    <Empty
      icon={SearchX}
      title="No session matches"
      action={<Button onClick={() => setGiven({})}>Clear filters</Button>}
    >
      {list.hasNextPage
        ? "Older sessions have not been searched yet."
        : "Try fewer words, or another status."}
    </Empty>
  ) : (
    <Empty icon={MessagesSquare} title="No sessions yet">
      {mayStart
        ? "Choose New session to give an agent a task."
        : "Sessions appear here when someone shares them."}
    </Empty>
  );

  return (
    <Page title="Sessions" actions={start}>
      <div className="row wrap session-filters">
        <input
          ref={searchField}
          type="search"
          aria-label="Search sessions"
          placeholder="Search by task, person, project or id"
          value={search}
          onChange={(event) => filter("search", event.target.value)}
        />
        <Segmented
          label="Status"
          options={STATES}
          value={filters.state ?? ""}
          onChange={(state) => filter("state", state)}
        />
        {isTeam && (
          <Checkbox
            label="Only mine"
            checked={filters.owner === user}
            onChange={(is) => filter("owner", is ? user : "")}
          />
        )}
      </div>
      <Loaded query={list}>
        {(sessions) =>
          sessions.length ? (
            <Table
              label="Sessions"
              columns={COLUMNS.filter((it) => isTeam || it !== OWNER)}
              rows={sessions}
              rowKey={(it) => it.log_id}
            />
          ) : (
            nothing
          )
        }
      </Loaded>
      <More list={list} />
      {isStarting && <NewSession onClose={() => setIsStarting(false)} />}
    </Page>
  );
}
