import "./approvals.css";

import { Check, X } from "lucide-react";
import { type ReactNode, useEffect, useRef, useState } from "react";
import { Link } from "wouter";

import { useRole } from "../../account/me";
import { api, path } from "../../api/client";
import { useChange } from "../../api/queries";
import { Visible } from "../../text/Visible";
import { Badge, Button, ErrorNote, Facts, stepAddress, Time } from "../../ui";
import { APPROVALS, idOf, type Waiting } from "./waiting";
import { WholeInput } from "./WholeInput";

/** A click that was meant for what stood here before must not answer a call that just appeared. */
const UNARMED_MILLISECONDS = 400;

interface Props {
  waiting: Waiting;
  /** It is no longer among those that wait. */
  isOver?: boolean;
}

export function ApprovalCard(props: Props): ReactNode {
  // So that no note, answer or focus passes from one call to the next.
  return <Card key={idOf(props.waiting)} {...props} />;
}

function Card({ waiting, isOver }: Props): ReactNode {
  const { session_id: session, title, owner, approval } = waiting;
  const { id, call, cwd, rule, reason } = approval;
  const mayAnswer = useRole("member");
  const card = useRef<HTMLElement>(null);
  const [note, setNote] = useState("");
  const [isArmed, setIsArmed] = useState(false);
  useEffect(() => {
    const timer = setTimeout(() => setIsArmed(true), UNARMED_MILLISECONDS);
    return () => clearTimeout(timer);
  }, []);

  const answer = useChange(
    (approved: boolean) => {
      card.current?.focus({ preventScroll: true });
      const message = (!approved && note.trim()) || undefined;
      const input = { type: "answer", approval: id, approved, message };
      return api.post(path`/v1/outboard/sessions/${session}/input`, input);
    },
    APPROVALS,
    "/v1/outboard/sessions",
  );
  const button = (approved: boolean) => ({
    disabled: !isArmed || answer.isPending,
    busy: answer.isPending && answer.variables === approved,
    onClick: () => answer.mutate(approved),
  });
  const hasEnded = answer.isSuccess || (isOver && !answer.isPending);

  return (
    <article
      ref={card}
      className="approval"
      data-ended={hasEnded || undefined}
      aria-label={`${call.name} call ${id.session.slice(0, 8)}-${id.seq}`}
      tabIndex={-1}
    >
      <div className="approval-head row">
        <strong>
          <Visible exact text={call.name} />
        </strong>
        <span className="grow truncate">
          {title !== undefined && (
            <Link to={`${stepAddress(id.session)}?seq=${id.seq}`}>
              <Visible text={title || id.session} />
            </Link>
          )}
        </span>
        <span className="muted small">
          <Time at={approval.asked_at} />
        </span>
      </div>
      <div className="approval-body stack">
        <WholeInput input={call.input} />
        <Facts
          facts={{
            Rule: <Code text={rule} />,
            // The usual reason only repeats the call and the rule.
            Why: !reason.endsWith(`under the rule ${rule}.`) && <Visible text={reason} />,
            Directory: cwd && <Code text={cwd} />,
            "Runs as": owner,
            "Asked by": !session.endsWith(id.session) && "a sub-agent",
          }}
        />
        <ErrorNote error={answer.error} />
      </div>
      <div className="approval-foot" aria-live="polite">
        {answer.isSuccess ? (
          <Badge tone={answer.variables ? "good" : "bad"}>
            {answer.variables ? "Approved" : "Denied"}
          </Badge>
        ) : hasEnded ? (
          <span className="muted">No longer waits: it was answered or interrupted elsewhere.</span>
        ) : mayAnswer ? (
          <>
            <input
              aria-label="Reason, if you deny it"
              placeholder="If you deny it, tell the agent why"
              value={note}
              onChange={(event) => setNote(event.target.value)}
            />
            <Button icon={X} {...button(false)}>
              Deny
            </Button>
            <Button kind="primary" icon={Check} {...button(true)}>
              Approve
            </Button>
          </>
        ) : (
          <span className="muted">This waits for a member or an admin.</span>
        )}
      </div>
    </article>
  );
}

function Code({ text }: { text: string }): ReactNode {
  return (
    <code className="in-order">
      <Visible exact text={text} />
    </code>
  );
}
