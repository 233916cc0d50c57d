import "./policy.css";

import type { ReactNode } from "react";

import { plural } from "../../text/format";
import { Visible } from "../../text/Visible";
import { Badge, Note, StepLink } from "../../ui";
import type { Call } from "../approvals/waiting";
import { gist } from "../audit/line";

type Verdict = "allowed" | "asked" | "denied";

interface Change {
  log_id: string;
  title: string;
  step: number | null;
  call: Call | null;
  host: string | null;
  was: Verdict;
  would: Verdict;
  /** The log does not hold all that the answer depends on. */
  uncertain: boolean;
  rule: string | null;
  reason: string | null;
}

export interface Rehearsal {
  warnings: string[];
  sessions: number;
  complete: boolean;
  changes: Change[];
}

const TONES = { allowed: "good", asked: "warn", denied: "bad" } as const;

export function DryRun(props: { rehearsal: Rehearsal; isStale: boolean }): ReactNode {
  const { warnings, sessions, complete, changes } = props.rehearsal;
  const counts = Object.keys(TONES).flatMap((verdict) => {
    const count = changes.filter((it) => it.would === verdict).length;
    return count > 0 ? [`${count} would be ${verdict === "asked" ? "asked about" : verdict}`] : [];
  });
  return (
    <section className="stack" aria-label="Dry run">
      <div role="status">
        <h2>Dry run on {plural(sessions, "session")}</h2>
        <p className="muted">
          {changes.length > 0
            ? `Of their calls and connections, ${counts.join(", and ")}.`
            : "The policy is valid, and each call and connection would go as it did."}{" "}
          Nothing was saved.
        </p>
      </div>
      {props.isStale && <Note tone="warn">The text has changed since. Run it again.</Note>}
      {!complete && <Note tone="warn">A limit cut it short, so there may be more.</Note>}
      {warnings.map((warning, at) => (
        <Note key={at} tone="warn">
          {warning}
        </Note>
      ))}
      {changes.length > 0 && (
        <ul className="panel rehearsed">
          {changes.map((change, at) => (
            <Rehearsed key={at} {...change} />
          ))}
        </ul>
      )}
    </section>
  );
}

function Rehearsed(change: Change): ReactNode {
  const { call, host, was, would, uncertain, rule, reason } = change;
  return (
    <li>
      <div className="row small muted">
        {was} → <Badge tone={TONES[would]}>{uncertain ? `perhaps ${would}` : would}</Badge>
      </div>
      <div className="grow">
        <div className="truncate">
          <strong>
            <Visible text={host || !call ? "Connection" : call.name} />
          </strong>{" "}
          <code className="in-order">
            <Visible text={host ?? gist(call?.input)} />
          </code>
        </div>
        <div className="muted small">
          <Visible text={rule && !uncertain ? `By ${rule}` : (reason ?? "")} />
        </div>
      </div>
      <div className="truncate small">
        <StepLink session={change.log_id} step={change.step}>
          <Visible text={change.title || change.log_id} />
        </StepLink>
      </div>
    </li>
  );
}
