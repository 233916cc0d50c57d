import { type ReactNode, useSyncExternalStore } from "react";

const MINUTE = 60_000;
const FULL = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" });
const DAY = new Intl.DateTimeFormat(undefined, { dateStyle: "medium" });

function everyMinute(listener: () => void): () => void {
  const timer = setInterval(listener, MINUTE);
  return () => clearInterval(timer);
}

function relative(date: Date): string {
  const minutes = Math.trunc((Date.now() - date.getTime()) / MINUTE);
  if (minutes < 0 || minutes >= 7 * 24 * 60) return DAY.format(date);
  if (minutes < 1) return "just now";
  if (minutes < 60) return `${minutes} min ago`;
  if (minutes < 24 * 60) return `${Math.floor(minutes / 60)} h ago`;
  return `${Math.floor(minutes / (24 * 60))} d ago`;
}

/** `at` is milliseconds since the epoch, or RFC 3339. */
export function Time({ at, exact }: { at: number | string; exact?: boolean }): ReactNode {
  const date = new Date(at);
  const text = useSyncExternalStore(everyMinute, () =>
    exact ? FULL.format(date) : relative(date),
  );
  return (
    <time className="nowrap" dateTime={date.toISOString()} title={FULL.format(date)}>
      {text}
    </time>
  );
}
