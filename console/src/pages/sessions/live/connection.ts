import type { KeyboardEvent } from "react";

export type Connection =
  | { state: "opening" | "open" }
  | { state: "ended"; why: string }
  | { state: "failed"; error: unknown };

export function endOf({ reason }: CloseEvent): Connection {
  return { state: "ended", why: reason || "The connection has closed" };
}

/** A terminal and a desktop take every key, Tab too, so one combination leads out. */
export function leaveOnShiftEscape(event: KeyboardEvent): void {
  if (event.key !== "Escape" || !event.shiftKey) return;
  event.stopPropagation();
  document.querySelector<HTMLElement>(".session > .tabs [aria-current]")?.focus();
}
