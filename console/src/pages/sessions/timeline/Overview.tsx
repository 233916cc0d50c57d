import type { ReactNode } from "react";
import { Link } from "wouter";

import { compact, dollars } from "../../../text/format";
import { visibleProse } from "../../../text/Visible";
import { Time } from "../../../ui";
import { ChangedFiles } from "../files/ChangedFiles";
import { agentOf, pageOf, tokensOf } from "../session";
import type { Head } from "../types";
import type { FeedState } from "./feed";

const SANDBOX = {
  started: "started",
  released: "released",
  saved: "saved",
  died: "died",
  orphaned: "lost",
};

/** As far as the events at hand tell. Freezing is in no log, so only a live stream knows of it. */
function sandboxState({ entries = [], after, isFrozen }: FeedState): string | undefined {
  if (after) return undefined;
  if (isFrozen) return "frozen";
  for (const { event } of entries.toReversed()) {
    if (event.body.type === "sandbox") return SANDBOX[event.body.change];
    if (event.body.type === "forked" || event.body.type === "rewound") return "not started";
    if (event.body.type === "created") return "not started";
  }
  return undefined;
}

export function Overview({
  head: { session, event },
  state,
}: {
  head: Head;
  state: FeedState;
}): ReactNode {
  const { model, root, cost, steps } = session.summary;
  const facts: [string, ReactNode][] = [
    [
      "Model",
      model && (
        <span key="name" title={visibleProse(model)}>
          {visibleProse(model.slice(model.indexOf("/") + 1))}
        </span>
      ),
    ],
    ["Project", visibleProse(root)],
    ["Started", <Time key="at" at={session.created_at} />],
    ["Tokens", compact(tokensOf(session))],
    ["Cost", cost > 0 && dollars(cost)],
    ["Sandbox", !session.summary.parent && sandboxState(state)],
  ];
  return (
    <aside className="overview" aria-label="About this session">
      <dl>
        {facts.map(
          ([name, value]) =>
            value && (
              <div key={name}>
                <dt>{name}</dt>
                <dd>{value}</dd>
              </div>
            ),
        )}
      </dl>
      <hr />
      <div className="row">
        <h2 className="grow">Changed files</h2>
        <Link to={pageOf(session, "changes")}>Review</Link>
      </div>
      <ChangedFiles
        session={session}
        span={agentOf(session)}
        version={`${event.seq} ${steps}`}
        most={20}
      />
    </aside>
  );
}
