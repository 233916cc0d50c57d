/** One line for each event that is neither a message nor a call. */

import {
  Archive,
  Box,
  Brain,
  Check,
  CircleAlert,
  CircleCheck,
  CirclePause,
  EyeOff,
  GitFork,
  Globe,
  Info,
  type LucideIcon,
  ShieldX,
  Undo2,
  UserRound,
  X,
} from "lucide-react";
import type { ReactNode } from "react";

import { visibleProse } from "../../../text/Visible";
import { StepLink, type Tone } from "../../../ui";
import type { Attachment, Body, Outcome } from "../types";

export interface Remark {
  icon: LucideIcon;
  text: string;
  tone?: Tone;
  link?: ReactNode;
  /** Behind a disclosure. */
  more?: string;
}

function sandboxRemark(body: Body & { type: "sandbox" }, replaces: boolean): Remark {
  switch (body.change) {
    case "started":
      return {
        icon: Box,
        text: `Sandbox ${replaces ? "replaced, from the last checkpoint" : "started"} (${body.backend})`,
      };
    case "released":
      return { icon: Box, text: "Sandbox released" };
    case "saved":
      return { icon: Box, text: "Sandbox saved, with its programs" };
    case "died":
      return { icon: Box, text: `Sandbox died: ${body.cause}`, tone: "warn" };
    case "orphaned":
      return { icon: Box, text: "Sandbox lost: the Outboard that ran it ended", tone: "warn" };
  }
}

function outcomeRemark(outcome: Outcome): Remark | undefined {
  switch (outcome.outcome) {
    case "done":
      return { icon: CircleCheck, text: "Finished", tone: "good" };
    case "interrupted":
      return { icon: CirclePause, text: "Interrupted" };
    case "failed":
      return { icon: CircleAlert, text: `Failed: ${outcome.error}`, tone: "bad" };
    case "budget_spent":
      return { icon: CircleAlert, text: `Budget spent: ${outcome.budget}`, tone: "warn" };
    case "waiting":
      return undefined;
  }
}

function visitRemark({ by, way }: Attachment, begins: boolean): Remark | undefined {
  const said = (start: string, end: string): Remark => ({
    icon: UserRound,
    text: `${by} ${begins ? start : end}`,
  });
  if (way.shell) return said("opened a terminal", "closed the terminal");
  if (way.forward)
    return said(`forwarded port ${way.forward.ports.join(", ")}`, "ended the forward");
  if (way.desktop?.view_only) return begins ? said("watched the desktop", "") : undefined;
  if (way.desktop) return said("took over the desktop", "handed the desktop back");
  return begins ? said("used the sandbox API", "") : undefined;
}

/** Nothing for bookkeeping, and for events of a newer server. */
export function remarkOn(body: Body, replacesSandbox = false, at?: number): Remark | undefined {
  switch (body.type) {
    case "sandbox":
      return sandboxRemark(body, replacesSandbox);
    case "stopped":
      return outcomeRemark(body);
    case "attached":
    case "detached":
      return visitRemark(body.attachment, body.type === "attached");
    case "forked":
      return {
        icon: GitFork,
        text: "Forked from",
        tone: "accent",
        link: <StepLink session={body.from} step={body.step} at={at} />,
      };
    case "rewound":
      return { icon: Undo2, text: `Rewound to step ${body.step}`, tone: "accent" };
    case "turn":
      if (body.stop === "complete") return undefined;
      return {
        icon: CircleAlert,
        text: body.stop === "refused" ? "The model declined" : "The answer was cut off",
        tone: "warn",
      };
    case "notice":
    case "loss_notice":
      return { icon: Info, text: "Outboard told the agent", more: body.text };
    case "compacted":
      return { icon: Archive, text: "The conversation so far was summarised", more: body.summary };
    case "redacted":
      return { icon: EyeOff, text: `${body.by} masked a secret in earlier events: ${body.reason}` };
    case "approval_answered": {
      const text = `${body.approved ? "Approved" : "Denied"} by ${body.by}${body.message ? `: ${body.message}` : ""}`;
      return body.approved ? { icon: Check, text, tone: "good" } : { icon: X, text, tone: "bad" };
    }
    case "host_answered":
      return { icon: Globe, text: `${body.by} ${body.grant ? "allowed" : "refused"} ${body.host}` };
    case "connected":
      return { icon: Globe, text: `Connected to ${body.host}` };
    case "connection_refused":
      return { icon: ShieldX, text: `Connection refused: ${body.denial.reason}`, tone: "bad" };
    case "server_connection":
      if (!body.denial) return { icon: Globe, text: `${body.server} connected to ${body.host}` };
      return {
        icon: ShieldX,
        text: `${body.server} was refused: ${body.denial.reason}`,
        tone: "bad",
      };
    case "turned_away":
      return { icon: ShieldX, text: `${body.by} was refused: ${body.denial.reason}`, tone: "bad" };
    case "memory": {
      const written = body.files?.filter((it) => it.how === "wrote").map((it) => it.path) ?? [];
      const rest = written.length > 5 ? ` and ${written.length - 5} more` : "";
      return written.length
        ? { icon: Brain, text: `Wrote to memory: ${written.slice(0, 5).join(", ")}${rest}` }
        : undefined;
    }
    default:
      return undefined;
  }
}

export function RemarkLine({ icon: Icon, text, tone = "neutral", link, more }: Remark): ReactNode {
  return (
    <div className="remark" data-tone={tone}>
      <Icon size={13} aria-hidden />
      {more ? (
        <details className="grow">
          <summary>{text}</summary>
          <p>{visibleProse(more)}</p>
        </details>
      ) : (
        <span className="grow">
          {visibleProse(text)} {link}
        </span>
      )}
    </div>
  );
}
