import { Hand } from "lucide-react";
import type { ReactNode } from "react";

import { useChange } from "../../../api/queries";
import { Button, Note, toastError } from "../../../ui";
import { route, send } from "../session";
import type { Session } from "../types";

/** A person's hands do not pause the agent, so this says so, and offers to. */
export function Company({ session, shares }: { session: Session; shares: string }): ReactNode {
  const stop = useChange(() => send(session, { type: "interrupt" }), route(session, "head"));
  if (!session.is_running) return null;
  return (
    <Note tone="warn">
      <div className="row wrap">
        <span className="grow">The agent is still at work, and shares {shares} with you.</span>
        <Button
          small
          icon={Hand}
          busy={stop.isPending}
          onClick={() => stop.mutate(undefined, { onError: toastError })}
        >
          Stop the agent
        </Button>
      </div>
    </Note>
  );
}
