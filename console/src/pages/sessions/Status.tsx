import { LoaderCircle } from "lucide-react";
import type { ReactNode } from "react";

import { Badge } from "../../ui";
import { statusOf } from "./session";
import type { Session } from "./types";

export function Status({ session }: { session: Session }): ReactNode {
  const [words, tone] = statusOf(session);
  return (
    <Badge tone={tone}>
      {session.is_running && <LoaderCircle size={11} className="spin" aria-hidden />}
      {words}
    </Badge>
  );
}
