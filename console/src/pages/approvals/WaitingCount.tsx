import type { ReactNode } from "react";

import { Badge } from "../../ui";
import { useWaiting } from "./waiting";

export function WaitingCount(): ReactNode {
  const { data, hasNextPage } = useWaiting();
  if (!data?.length) return null;
  return (
    <Badge tone="warn">
      {data.length}
      {hasNextPage && "+"}
      <span className="unseen"> waiting</span>
    </Badge>
  );
}
