import { type RefObject, useCallback, useLayoutEffect, useRef, useState } from "react";

const NEAR_PIXELS = 24;

interface Scroll {
  viewport: RefObject<HTMLDivElement | null>;
  /** Whether the end is kept in view as the content grows. */
  isPinned: boolean;
  pin: (isPinned: boolean) => void;
}

/** Keeps a growing list at its end until the reader scrolls up. */
export function useScroll(beginsPinned: boolean, mayPin: boolean): Scroll {
  const viewport = useRef<HTMLDivElement>(null);
  const [isPinned, setIsPinned] = useState(beginsPinned);
  const pinned = useRef(beginsPinned);
  const pin = useCallback((is: boolean) => {
    pinned.current = is;
    setIsPinned(is);
    if (is) viewport.current?.scrollTo({ top: viewport.current.scrollHeight });
  }, []);

  useLayoutEffect(() => {
    const element = viewport.current;
    if (!element?.firstElementChild || !mayPin) return;
    let lastTop = element.scrollTop;
    const onScroll = (): void => {
      const rest = element.scrollHeight - element.scrollTop - element.clientHeight;
      const moved = element.scrollTop - lastTop;
      lastTop = element.scrollTop;
      // Growth alone moves the end away too, and must not unpin.
      if (moved < 0 && rest > NEAR_PIXELS) pin(false);
      if (moved > 0 && rest <= NEAR_PIXELS) pin(true);
    };
    const observer = new ResizeObserver(() => {
      if (pinned.current || element.scrollHeight <= element.clientHeight) pin(true);
      lastTop = element.scrollTop;
    });
    observer.observe(element);
    observer.observe(element.firstElementChild);
    element.addEventListener("scroll", onScroll);
    return () => {
      observer.disconnect();
      element.removeEventListener("scroll", onScroll);
    };
  }, [pin, mayPin]);

  return { viewport, isPinned: isPinned && mayPin, pin };
}
