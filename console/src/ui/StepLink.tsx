import type { ReactNode } from "react";
import { Link } from "wouter";

import { path, withQuery } from "../api/client";

/** `session` is a session's id, with or without `sesn_`, or a sub-agent's. */
export function stepAddress(session: string, step?: number | null): string {
  return withQuery(path`/sessions/${session.replace(/^sesn_/, "")}`, { step });
}

interface Props {
  session: string;
  step?: number | null;
  children?: ReactNode;
}

export function StepLink({ session, step, children }: Props): ReactNode {
  const short = session.replace(/^sesn_/, "").slice(0, 8);
  return (
    <Link to={stepAddress(session, step)} className={children ? undefined : "mono nowrap"}>
      {children ?? (typeof step === "number" ? `${short} #${step}` : short)}
    </Link>
  );
}
