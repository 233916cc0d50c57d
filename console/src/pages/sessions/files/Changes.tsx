import { FileCheck } from "lucide-react";
import type { ReactNode } from "react";
import { useLocation, useSearchParams } from "wouter";

import { Empty } from "../../../ui";
import { pageOf, shortId, wholeNumber } from "../session";
import type { Head } from "../types";
import { Comparison } from "./Comparison";
import { StepInput } from "./StepInput";

export function Changes({ head: { session, event } }: { head: Head }): ReactNode {
  const [, navigate] = useLocation();
  const [given] = useSearchParams();
  const span = { from: wholeNumber(given.get("from")), to: wholeNumber(given.get("to")) };
  const last = session.summary.steps;
  const show = (change: Partial<typeof span>): void =>
    navigate(pageOf(session, "changes", { ...span, ...change }), { replace: true });
  return (
    <div className="session-body stack">
      <Comparison
        session={session}
        span={span}
        version={`${event.seq} ${last}`}
        layout="unified"
        name={shortId(session)}
        same={
          <Empty icon={FileCheck} title="No file has changed">
            What the agent changes in /workspace shows here, as a patch that git can apply.
          </Empty>
        }
      >
        <StepInput
          label="From step"
          step={span.from}
          last={last}
          blank="start"
          onChange={(from) => show({ from })}
        />
        <StepInput
          label="to step"
          step={span.to}
          last={last}
          blank="latest"
          onChange={(to) => show({ to })}
        />
      </Comparison>
    </div>
  );
}
