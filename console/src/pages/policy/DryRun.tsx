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
  step: number;
  /** With neither this nor `host`, a budget would have stopped the session. */
  call: Call | null;
  host: string | null;
  was: Verdict;
  would: Verdict;
  /** The log does not hold all that the answer depends on. */
  uncertain: boolean;
  /** What would stand in the way, or else what did. */
  rule: string;
  reason: string;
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
            ? `Of what they did, ${new Intl.ListFormat("en").format(counts)}.`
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

function ground({ would, uncertain, rule, reason }: Change): string {
  if (would === "allowed") return rule ? `No longer by ${rule}` : "";
  return rule && !uncertain ? `By ${rule}` : reason;
}

function Rehearsed(change: Change): ReactNode {
  const { call, host, was, would, uncertain } = change;
  return (
    <li>
      <div className="row small muted">
        {was} → <Badge tone={TONES[would]}>{uncertain ? `perhaps ${would}` : would}</Badge>
      </div>
      <div className="grow">
        <div className="truncate">
          <strong>
            <Visible text={host ? "Connection" : (call?.name ?? "The rest of the session")} />
          </strong>{" "}
          <code className="in-order">
            <Visible text={host ?? (call ? gist(call.input) : "")} />
          </code>
        </div>
        <div className="muted small">
          <Visible text={ground(change)} />
        </div>
      </div>
      <div className="row small">
        <span className="truncate">
          <StepLink session={change.log_id} step={change.step}>
            <Visible text={change.title || change.log_id} />
          </StepLink>
        </span>
        <span className="muted nowrap">step {change.step}</span>
      </div>
    </li>
  );
}
