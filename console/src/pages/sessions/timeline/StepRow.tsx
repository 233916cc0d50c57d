import { ChevronDown, ChevronRight, FolderOpen, GitFork, LoaderCircle, Undo2 } from "lucide-react";
import { type ReactNode, useState } from "react";
import { Link } from "wouter";

import { duration } from "../../../text/format";
import { Visible } from "../../../text/Visible";
import { Badge, Button, stepAddress, useShortcuts } from "../../../ui";
import type { Step } from "./items";
import { type Remark, RemarkLine, remarkOn } from "./remarks";
import { useScene } from "./scene";
import { StepBody } from "./StepBody";
import { subjectOf, toolOf } from "./tools";

const MOST_SUBJECT = 300;
const MOST_NOTES = 8;

function Verdict({ step, isLive }: { step: Step; isLive: boolean }): ReactNode {
  const { result, startedAt, latest } = step;
  if (step.waits) return <Badge tone="warn">needs approval</Badge>;
  if (!result)
    return isLive ? (
      <LoaderCircle size={13} className="spin muted" aria-label="Running" />
    ) : (
      <Badge>unfinished</Badge>
    );
  const code = result.denial?.code;
  if (code)
    return (
      <Badge tone={code === "interrupted" ? "neutral" : "bad"}>{code.replaceAll("_", " ")}</Badge>
    );
  return (
    <>
      {result.exit_code ? (
        <Badge tone="bad">exit {result.exit_code}</Badge>
      ) : (
        result.is_error && <Badge tone="bad">error</Badge>
      )}
      {startedAt !== undefined && (
        <span className="step-time wide-only">
          {duration(Math.max(0, latest.event.at - startedAt))}
        </span>
      )}
    </>
  );
}

/** A command may connect to one host a thousand times. */
function notesOf(step: Step): Remark[] {
  const remarks = step.notes.flatMap((body) => remarkOn(body) ?? []);
  const distinct = [...new Map(remarks.map((it) => [it.text, it])).values()];
  const [last, ...others] = distinct.slice(MOST_NOTES);
  if (!last || others.length === 0) return distinct;
  const more = [last, ...others].map((it) => it.text).join("\n");
  return [
    ...distinct.slice(0, MOST_NOTES),
    { icon: last.icon, text: `${others.length + 1} more`, more },
  ];
}

function Actions({ step }: { step: number }): ReactNode {
  const { browse, fork, rewind } = useScene();
  return (
    <span className="step-actions">
      {browse && (
        <Button
          kind="quiet"
          small
          icon={FolderOpen}
          label={`Files after step ${step}`}
          onClick={() => browse(step)}
        />
      )}
      {fork && (
        <Button
          kind="quiet"
          small
          icon={GitFork}
          label={`Fork from step ${step}`}
          onClick={() => fork(step)}
        />
      )}
      {rewind && (
        <Button
          kind="quiet"
          small
          icon={Undo2}
          label={`Rewind to step ${step}`}
          onClick={() => rewind(step)}
        />
      )}
    </span>
  );
}

function ToggleKey({ onPress }: { onPress: () => void }): ReactNode {
  useShortcuts({ o: onPress });
  return null;
}

interface Props {
  step: Step;
  isChosen?: boolean;
  /** A script made the call. */
  isInner?: boolean;
}

export function StepRow({ step, isChosen, isInner }: Props): ReactNode {
  const { log, isLive, onToggle } = useScene();
  const [choice, setChoice] = useState<boolean>();
  const { icon: Icon, isQuiet } = toolOf(step.call);
  const { number, result } = step;
  const hasPicture = result?.content.some((part) => part.type === "image");
  const isOpen =
    choice ??
    Boolean(result?.is_error || hasPicture || (step.child && !result) || !(isQuiet || isInner));
  const Chevron = isOpen ? ChevronDown : ChevronRight;
  const subject = subjectOf(step.call).trim();
  const [firstLine = ""] = subject.slice(0, MOST_SUBJECT).split("\n");
  const isHeadWhole = firstLine === subject && toolOf(step.call).subject !== undefined;

  function toggle(): void {
    onToggle?.();
    setChoice(!isOpen);
  }

  return (
    <div
      className="step"
      role="group"
      aria-label={number === null ? step.call.name : `Step ${number}`}
    >
      {isChosen && <ToggleKey onPress={toggle} />}
      <div className="step-head">
        {number !== null && (
          <Link
            className="step-number"
            to={stepAddress(log, number)}
            title={`Link to step ${number}`}
          >
            {number}
          </Link>
        )}
        <button type="button" className="step-toggle" aria-expanded={isOpen} onClick={toggle}>
          <Icon size={14} className="step-icon" aria-hidden />
          <Chevron size={14} className="step-chevron" aria-hidden />
          <strong className="truncate">
            <Visible text={step.isCheck ? "Check" : step.call.name} />
          </strong>
          <span className={`mono grow ${isOpen && isHeadWhole ? "step-subject" : "truncate"}`}>
            <Visible text={firstLine} />
          </span>
        </button>
        {number !== null && result && <Actions step={number} />}
        <Verdict step={step} isLive={isLive} />
      </div>
      <div className="step-body">
        {isOpen && <StepBody step={step} isHeadWhole={isHeadWhole} />}
        {notesOf(step).map((remark) => (
          <RemarkLine key={remark.text} {...remark} />
        ))}
      </div>
    </div>
  );
}
