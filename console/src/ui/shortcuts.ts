import { useEffect, useEffectEvent, useRef } from "react";

/** Keys that are pressed here belong to what has the focus. */
const TYPING = "input, textarea, select, dialog, [data-takes-keys]";
const CHORD_MILLISECONDS = 1500;

/** Binds single keys, such as "j", and keys that follow `g`, such as "g s". */
export function useShortcuts(bindings: Record<string, (() => void) | undefined>): void {
  const chordEnds = useRef(0);
  const onKey = useEffectEvent((event: KeyboardEvent) => {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    if (event.target instanceof Element && event.target.closest(TYPING)) return;
    const keys = event.timeStamp < chordEnds.current ? `g ${event.key}` : event.key;
    chordEnds.current = keys === "g" ? event.timeStamp + CHORD_MILLISECONDS : 0;
    const action = bindings[keys];
    if (!action) return;
    event.preventDefault();
    action();
  });
  useEffect(() => {
    const listener = (event: KeyboardEvent): void => onKey(event);
    window.addEventListener("keydown", listener);
    return () => window.removeEventListener("keydown", listener);
  }, []);
}
