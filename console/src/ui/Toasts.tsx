import { CircleAlert, CircleCheck, X } from "lucide-react";
import { type ReactNode, useSyncExternalStore } from "react";

import { Button } from "./Button";
import { explain } from "./states";

interface Toast {
  id: number;
  text: string;
  tone: "good" | "bad";
}

const MOST = 3;
const MILLISECONDS = { good: 4000, bad: 12_000 };
const listeners = new Set<() => void>();
let shown: Toast[] = [];
let lastId = 0;

function show(toasts: Toast[]): void {
  shown = toasts.slice(-MOST);
  for (const listener of listeners) listener();
}

function dismiss(id: number): void {
  show(shown.filter((it) => it.id !== id));
}

function subscribe(listener: () => void): () => void {
  listeners.add(listener);
  return () => listeners.delete(listener);
}

export function toast(text: string, tone: Toast["tone"] = "good"): void {
  const id = ++lastId;
  show([...shown, { id, text, tone }]);
  setTimeout(() => dismiss(id), MILLISECONDS[tone]);
}

export function toastError(error: unknown): void {
  toast(explain(error), "bad");
}

export function Toasts(): ReactNode {
  const toasts = useSyncExternalStore(subscribe, () => shown);
  return (
    <div className="toasts" aria-live="polite">
      {toasts.map(({ id, text, tone }) => (
        <div key={id} className="toast" data-tone={tone}>
          {tone === "good" ? <CircleCheck size={16} /> : <CircleAlert size={16} />}
          <span className="grow">{text}</span>
          <Button kind="quiet" small icon={X} label="Dismiss" onClick={() => dismiss(id)} />
        </div>
      ))}
    </div>
  );
}
