import { type ReactNode, useEffect, useMemo } from "react";

import { ErrorNote, StepLink } from "../../../ui";
import { Rows } from "./Rows";
import { SceneContext, useScene } from "./scene";
import { useFeed } from "./useFeed";

/** The end of a sub-agent's own timeline, inside the step that started it. */
export function SubAgent({ log, isLive }: { log: string; isLive: boolean }): ReactNode {
  const outer = useScene();
  const { route, onToggle } = outer;
  const [feed, { before, error }, items] = useFeed(route, log, true);
  useEffect(() => void feed.open(), [feed]);
  const runs = isLive && outer.isLive;
  const scene = useMemo(
    () => ({ route, log, isSubAgent: true, isLive: runs, onToggle }),
    [route, log, runs, onToggle],
  );
  return (
    <div className="nested sub-agent">
      <p className="small">
        <StepLink session={log}>
          {before ? "Open the sub-agent, with its earlier steps" : "Open the sub-agent"}
        </StepLink>
      </p>
      <ErrorNote error={error} />
      <SceneContext value={scene}>
        <Rows label="Sub-agent" items={items} />
      </SceneContext>
    </div>
  );
}
