import type { ReactNode } from "react";
import { Link } from "wouter";

import { path, withQuery } from "../api/client";

/** `session` is a session's id, with or without `sesn_`, or a sub-agent's. */
export function stepAddress(session: string, step?: number | null, at?: number): string {
  return withQuery(path`/sessions/${session.replace(/^sesn_/, "")}`, {
    step,
    at: step ? at : undefined,
  });
}

interface Props {
  session: string;
  step?: number | null;
  /** When the step had this number. After a rewind, another may have it. */
  at?: number;
  children?: ReactNode;
}

export function StepLink({ session, step, at, children }: Props): ReactNode {
  const short = session.replace(/^sesn_/, "").slice(0, 8);
  return (
    <Link to={stepAddress(session, step, at)} className={children ? undefined : "mono nowrap"}>
      {children ?? (typeof step === "number" ? `${short} #${step}` : short)}
    </Link>
  );
}
