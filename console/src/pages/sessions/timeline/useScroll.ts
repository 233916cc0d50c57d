import { type RefObject, useCallback, useLayoutEffect, useRef, useState } from "react";

const NEAR_PIXELS = 24;
/** With one of these, the reader takes the view into their own hands. */
const GESTURES = ["wheel", "pointerdown", "keydown"];

interface Scroll {
  viewport: RefObject<HTMLDivElement | null>;
  /** Whether the end is kept in view as the content grows. */
  isPinned: boolean;
  /** Whether there is more below what is in view. */
  isBehind: boolean;
  pin: (isPinned: boolean) => void;
  /** Keeps a row in view in the end's stead, while diffs come in around it. */
  hold: (row: HTMLElement) => void;
}

/** Keeps a growing list at its end, or at one row, until the reader scrolls. */
export function useScroll(beginsPinned: boolean, mayPin: boolean): Scroll {
  const viewport = useRef<HTMLDivElement>(null);
  const [isPinned, setIsPinned] = useState(beginsPinned);
  const [isAtEnd, setIsAtEnd] = useState(true);
  const kept = useRef<HTMLElement | "end" | null>(beginsPinned ? "end" : null);

  const keep = useCallback((what: typeof kept.current) => {
    kept.current = what;
    setIsPinned(what === "end");
    if (what === "end") viewport.current?.scrollTo({ top: viewport.current.scrollHeight });
    else what?.scrollIntoView({ block: "nearest" });
  }, []);
  const pin = useCallback((is: boolean) => keep(is ? "end" : null), [keep]);

  useLayoutEffect(() => {
    const element = viewport.current;
    if (!element?.firstElementChild) return;
    let lastTop = element.scrollTop;
    const isNearEnd = (): boolean =>
      element.scrollHeight - element.scrollTop - element.clientHeight <= NEAR_PIXELS;
    const onScroll = (): void => {
      const moved = element.scrollTop - lastTop;
      lastTop = element.scrollTop;
      setIsAtEnd(isNearEnd());
      // Growth alone moves the end away too, and must not unpin.
      if (kept.current === "end" && moved < 0 && !isNearEnd()) keep(null);
      if (kept.current === null && moved > 0 && isNearEnd() && mayPin) keep("end");
    };
    const onGesture = (): void => {
      if (kept.current !== "end") keep(null);
    };
    const observer = new ResizeObserver(() => {
      if (mayPin || kept.current !== "end") keep(kept.current);
      lastTop = element.scrollTop;
      setIsAtEnd(isNearEnd());
    });
    observer.observe(element);
    observer.observe(element.firstElementChild);
    const over = new AbortController();
    const options = { signal: over.signal, passive: true };
    element.addEventListener("scroll", onScroll, options);
    for (const name of GESTURES) element.addEventListener(name, onGesture, options);
    return () => {
      observer.disconnect();
      over.abort();
    };
  }, [keep, mayPin]);

  const isBehind = !mayPin || !(isPinned || isAtEnd);
  return { viewport, isPinned: isPinned && mayPin, isBehind, pin, hold: keep };
}
