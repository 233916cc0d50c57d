import "./audit.css";

import { ScrollText, ShieldCheck } from "lucide-react";
import { type ReactNode, useState } from "react";
import { Link, useSearchParams } from "wouter";

import { useRole } from "../../account/me";
import { useList } from "../../api/queries";
import { Visible } from "../../text/Visible";
import {
  Badge,
  Button,
  type Column,
  Dialog,
  Empty,
  Facts,
  Loaded,
  More,
  Page,
  Table,
  Time,
} from "../../ui";
import { WholeInput } from "../approvals/WholeInput";
import { Filters, queryOf } from "./Filters";
import { addressOf, gist, type Line, titleOf, toneOf } from "./line";
import { Verify } from "./Verify";

const CLOCK = new Intl.DateTimeFormat(undefined, { timeStyle: "medium" });
const DAY = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric" });
/** For the lines that have no detail of their own. */
const UNSAID: Record<string, string> = {
  "policy set": "The rules, hosts and budgets in force",
  "session resumed": "This process took it up",
  "session done": "The agent finished its turn",
};

export default function AuditPage(): ReactNode {
  const isAdmin = useRole("admin");
  const [search] = useSearchParams();
  const query = { ...queryOf(search), order: "desc", limit: 100 };
  const list = useList<Line>("/v1/outboard/audit", query);
  const [opened, setOpened] = useState<Line>();
  const [isVerifying, setIsVerifying] = useState(false);

  const columns: Column<Line>[] = [
    {
      title: "Time",
      wideOnly: true,
      cell: ({ at }) => (
        <span className="audit-time">
          {DAY.format(at)} {CLOCK.format(at)}
        </span>
      ),
    },
    { title: "Who", wideOnly: true, cell: (it) => <span className="nowrap">{it.who}</span> },
    {
      title: "Event",
      cell: (it) => (
        <>
          <Badge tone={toneOf(it.action)}>
            {it.kind} {it.action}
          </Badge>
          <div className="audit-byline">
            {DAY.format(it.at)} {CLOCK.format(it.at)}
          </div>
        </>
      ),
    },
    {
      title: "What",
      kind: "main",
      cell: (it) => (
        <>
          <button type="button" className="row-link audit-open" onClick={() => setOpened(it)}>
            <Summary line={it} />
          </button>
          <div className="audit-byline truncate">{it.who}</div>
        </>
      ),
    },
    {
      title: "Session",
      wideOnly: true,
      cell: (it) => (
        <Link to={addressOf(it)} className="mono">
          {it.session_id.slice(0, 8)}
        </Link>
      ),
    },
  ];

  return (
    <Page
      title="Audit"
      about={`Every call, decision and connection${isAdmin ? "" : " of your sessions"}, newest first.`}
      actions={
        isAdmin && (
          <Button icon={ShieldCheck} onClick={() => setIsVerifying(true)}>
            Verify the log
          </Button>
        )
      }
    >
      <Filters />
      <Loaded query={list}>
        {(lines) =>
          lines.length > 0 ? (
            <Table label="Audit trail" columns={columns} rows={lines} rowKey={(_, at) => at} />
          ) : search.size > 0 ? (
            <Empty icon={ScrollText} title="Nothing matches">
              Widen the filters, or clear them.
            </Empty>
          ) : (
            <Empty icon={ScrollText} title="Nothing has happened yet">
              The trail begins with the first <Link to="/sessions">session</Link>.
            </Empty>
          )
        }
      </Loaded>
      <More list={list} />
      {opened && <Details line={opened} onClose={() => setOpened(undefined)} />}
      {isVerifying && <Verify onClose={() => setIsVerifying(false)} />}
    </Page>
  );
}

function Summary({ line }: { line: Line }): ReactNode {
  const { kind, action, tool, input, host, detail, rule } = line;
  const subject = kind === "connection" ? host : tool && input ? gist(input) : host;
  const otherwise = UNSAID[`${kind} ${action}`] ?? titleOf(line);
  return (
    <>
      {tool && (
        <strong>
          <Visible text={tool} />{" "}
        </strong>
      )}
      {subject ? (
        <code className="in-order">
          <Visible text={subject} />
        </code>
      ) : (
        <span className={detail ? undefined : "muted"}>
          <Visible text={detail ?? rule ?? otherwise} />
        </span>
      )}
    </>
  );
}

function Details({ line, onClose }: { line: Line; onClose: () => void }): ReactNode {
  const shown = (text: string | null): ReactNode => text && <Visible text={text} />;
  return (
    <Dialog title={titleOf(line)} onClose={onClose}>
      <Facts
        facts={{
          Time: <Time at={line.at} exact />,
          Who: line.who,
          "Runs as": line.principal !== line.who && line.principal,
          Session: (
            <Link to={addressOf(line)} className="mono">
              {line.session_id}
            </Link>
          ),
          Tool: shown(line.tool),
          Host: shown(line.host),
          Profile: shown(line.profile),
          Rule: line.rule && <code>{shown(line.rule)}</code>,
          Detail: shown(line.detail),
          Redacted: line.redacted && "A secret was masked in this event.",
        }}
      />
      {line.input !== null && <WholeInput input={line.input} />}
    </Dialog>
  );
}
