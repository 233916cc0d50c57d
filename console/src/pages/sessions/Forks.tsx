import { GitCompareArrows, GitFork } from "lucide-react";
import type { ReactNode } from "react";
import { Link, useSearchParams } from "wouter";

import type { Page } from "../../api/client";
import { useGet } from "../../api/queries";
import { compact, dollars, plural } from "../../text/format";
import { Markdown } from "../../text/Markdown";
import { Badge, type Column, Empty, Loaded, StepLink, Table, Time } from "../../ui";
import { Comparison } from "./files/Comparison";
import { pageOf, route, shortId, titleOf, tokensOf } from "./session";
import { Status } from "./Status";
import type { Head, Session, TimelinePage } from "./types";

interface Relative {
  session: Session;
  from: string | null;
  step: number | null;
}

export function Forks({ head }: { head: Head }): ReactNode {
  const { session } = head;
  const [given] = useSearchParams();
  const family = useGet<Page<Relative>>(route(session, "forks"), undefined, {
    refetchInterval: 4000,
  });
  return (
    <div className="session-body stack">
      <Loaded query={family}>
        {({ data }) => {
          if (data.length < 2) {
            return (
              <Empty icon={GitFork} title="This session has no forks">
                Fork it from any step of the timeline to try another way, then compare the two here.
              </Empty>
            );
          }
          const other = data.find((it) => it.session.log_id === given.get("against"))?.session;
          return (
            <>
              <Table
                label="Forks"
                columns={columnsFor(session, other)}
                rows={data}
                rowKey={(it) => it.session.log_id}
              />
              {other && (
                <>
                  <div className="fork-pair">
                    <Side session={other} />
                    <Side session={session} />
                  </div>
                  <Comparison
                    session={session}
                    span={{ against: other.id }}
                    version={`${other.updated_at} ${head.event.seq}`}
                    layout="split"
                    name={`${shortId(other)}-to-${shortId(session)}`}
                    same={<Empty icon={GitCompareArrows} title="Both have the same files" />}
                  >
                    <h2>
                      From {shortId(other)} to {shortId(session)}
                    </h2>
                  </Comparison>
                </>
              )}
            </>
          );
        }}
      </Loaded>
    </div>
  );
}

function columnsFor(own: Session, other?: Session): Column<Relative>[] {
  const name = ({ session, from, step }: Relative): ReactNode => (
    <>
      <Link className="row-link" to={pageOf(session)}>
        {titleOf(session)}
      </Link>
      <div className="muted small truncate">
        <span className="mono">{shortId(session)}</span>
        {from && (
          <>
            {" · from "}
            <StepLink session={from} step={step} at={session.created_at} />
          </>
        )}
      </div>
    </>
  );
  const action = ({ session }: Relative): ReactNode => {
    if (session.id === own.id) return <Badge>This one</Badge>;
    if (session.id === other?.id) return <Badge tone="accent">Compared</Badge>;
    return (
      <Link
        className="button"
        data-small
        to={pageOf(own, "forks", { against: session.log_id })}
        aria-label={`Compare with ${shortId(session)}`}
      >
        Compare
      </Link>
    );
  };
  return [
    { title: "Session", kind: "main", cell: name },
    { title: "Status", wideOnly: true, cell: (it) => <Status session={it.session} /> },
    { title: "Steps", kind: "number", wideOnly: true, cell: (it) => it.session.summary.steps },
    {
      title: "Updated",
      kind: "number",
      wideOnly: true,
      cell: (it) => <Time at={it.session.updated_at} />,
    },
    { title: "Compare", kind: "actions", cell: action },
  ];
}

/** What one of two forks cost, and the last that was said in it. */
function Side({ session }: { session: Session }): ReactNode {
  const { steps, cost } = session.summary;
  const end = useGet<TimelinePage>(
    route(session, "timeline"),
    { limit: 40 },
    { refetchInterval: session.is_running && 2000 },
  );
  const said = end.data?.data.flatMap(({ event: { body } }) =>
    body.type === "turn" ? body.blocks : [],
  );
  const answer = said?.findLast((block) => block.type === "text");
  return (
    <section className="card stack" aria-label={`Session ${shortId(session)}`}>
      <div className="row wrap">
        <StepLink session={session.log_id} />
        <Status session={session} />
        <span className="muted small">
          {plural(steps, "step")} · {compact(tokensOf(session))} tokens
          {cost > 0 && ` · ${dollars(cost)}`}
        </span>
      </div>
      {answer?.type === "text" && <Markdown text={answer.text} />}
    </section>
  );
}
