/** What the pages ask of a session, and say about it. */

import { hasRole, useMe } from "../../account/me";
import { api, path, type Query, withQuery } from "../../api/client";
import type { Tone } from "../../ui";
import { visibleProse } from "../../text/Visible";
import type { Approval, Session } from "./types";

export const SESSIONS = "/v1/outboard/sessions";

/** The rule of a call that waits for a program's answer, and not for a person's. */
const CLIENT_RULE = "(client)";

export function route(session: Session, rest = ""): string {
  return `${SESSIONS}${path`/${session.id}/`}${rest}`;
}

/** The parameter that makes a route speak of a sub-agent. */
export function agentOf(session: Session): { agent?: string } {
  return session.summary.parent ? { agent: session.log_id } : {};
}

export function pageOf(session: Session, tab = "", query?: Query): string {
  return withQuery(`/sessions/${session.log_id}${tab && `/${tab}`}`, query);
}

export function shortId(session: Session): string {
  return session.log_id.slice(0, 8);
}

export function titleOf(session: Session): string {
  return visibleProse(session.summary.title) || "Untitled session";
}

export function tokensOf({ summary: { usage } }: Session): number {
  return usage.input + usage.cache_read + usage.cache_write + usage.output;
}

export function approvalOf({ is_running, summary: { outcome } }: Session): Approval | undefined {
  const waits = !is_running && outcome?.outcome === "waiting";
  return waits && outcome.approval.rule !== CLIENT_RULE ? outcome.approval : undefined;
}

export function statusOf(session: Session): [words: string, tone: Tone] {
  if (session.is_running) return ["Running", "info"];
  switch (session.summary.outcome?.outcome) {
    case "done":
      return ["Done", "good"];
    case "waiting":
      return approvalOf(session) ? ["Needs approval", "warn"] : ["Waiting", "neutral"];
    case "failed":
      return ["Failed", "bad"];
    case "budget_spent":
      return ["Budget spent", "warn"];
    case "interrupted":
      return ["Interrupted", "neutral"];
    case undefined:
      return ["Idle", "neutral"];
  }
}

/** `direct` is to send, fork and attach; `own` is to rewind, share and delete. */
export function useRights(session: Session): { direct: boolean; own: boolean } {
  const me = useMe();
  const direct = hasRole(me, "member") && !session.summary.parent;
  return { direct, own: direct && (session.owner === me.user || hasRole(me, "admin")) };
}

export type Input = { type: "message"; text: string } | { type: "interrupt" | "resume" };

export function send(session: Session, input: Input): Promise<{ id: string }> {
  return api.post(route(session, "input"), input);
}

/** A number in the address bar, unless it is not one. */
export function wholeNumber(text: string | null): number | undefined {
  return text !== null && /^\d{1,15}$/.test(text) ? Number(text) : undefined;
}
