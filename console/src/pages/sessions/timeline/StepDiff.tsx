import { type ReactNode, useEffect, useRef, useState } from "react";
import { Link } from "wouter";

import { withQuery } from "../../../api/client";
import { PatchView } from "../../../text/PatchView";
import { Button, stepAddress } from "../../../ui";
import { usePatch } from "../files/patch";
import type { EventId } from "../types";
import { keyOf } from "./items";
import { useScene } from "./scene";

interface Props {
  step: number;
  /** The event that finished the step. */
  event: EventId;
  /** For when the workspace did not change after all. */
  otherwise: ReactNode;
}

/** What one step changed. It is fetched when it comes near the screen. */
export function StepDiff({ step, event, otherwise }: Props): ReactNode {
  const { route, log, isSubAgent } = useScene();
  const marker = useRef<HTMLDivElement>(null);
  const [isNear, setIsNear] = useState(false);
  useEffect(() => {
    const root = marker.current?.closest(".timeline-scroll");
    const observer = new IntersectionObserver(
      (seen) => seen.some((it) => it.isIntersecting) && setIsNear(true),
      { root, rootMargin: "300px" },
    );
    if (marker.current) observer.observe(marker.current);
    return () => observer.disconnect();
  }, []);
  const span = { from: step - 1, to: step };
  const agent = isSubAgent ? log : undefined;
  const {
    data: patch,
    error,
    refetch,
  } = usePatch(`${route}patch`, { ...span, agent }, keyOf(event), isNear);

  if (error) {
    return (
      <div className="row muted small">
        The changes could not be loaded.
        <Button small onClick={() => refetch()}>
          Try again
        </Button>
      </div>
    );
  }
  if (patch === undefined) return <div ref={marker} className="diff-to-come" aria-busy={isNear} />;
  if (patch === null) {
    return (
      <Link to={withQuery(`${stepAddress(log)}/changes`, span)}>
        This step changed too much to show here
      </Link>
    );
  }
  return patch ? <PatchView patch={patch} amount="brief" /> : otherwise;
}
