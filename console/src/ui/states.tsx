/** What stands in for content that is absent, on its way, or has failed. */

import { CircleAlert, Inbox, LoaderCircle, type LucideIcon } from "lucide-react";
import type { ReactNode } from "react";

import { ApiError } from "../api/client";
import type { Tone } from "./Badge";
import { Button } from "./Button";

/** The server words its errors as clauses. */
export function explain(error: unknown): string {
  const text = error instanceof Error ? error.message : String(error);
  const sentence = text.charAt(0).toUpperCase() + text.slice(1) + (/\w$/.test(text) ? "." : "");
  const id = error instanceof ApiError && error.status >= 500 && error.requestId;
  return id ? `${sentence} (${id})` : sentence;
}

interface EmptyProps {
  icon?: LucideIcon;
  title: string;
  action?: ReactNode;
  /** What to do about it. */
  children?: ReactNode;
}

export function Empty({ icon: Icon = Inbox, title, action, children }: EmptyProps): ReactNode {
  return (
    <div className="state">
      <Icon size={22} aria-hidden />
      <strong>{title}</strong>
      {children && <p>{children}</p>}
      {action}
    </div>
  );
}

export function Loading({ what = "Loading" }: { what?: string }): ReactNode {
  return (
    <div className="state loading" role="status">
      <LoaderCircle size={18} className="spin" aria-hidden />
      {what}…
    </div>
  );
}

export function Failed({ error, retry }: { error: unknown; retry?: () => void }): ReactNode {
  const action = retry && <Button onClick={retry}>Try again</Button>;
  return (
    <div role="alert">
      <Empty icon={CircleAlert} title="This could not be loaded" action={action}>
        {explain(error)}
      </Empty>
    </div>
  );
}

export function Note({ tone = "info", children }: { tone?: Tone; children: ReactNode }): ReactNode {
  return (
    <div className="note" data-tone={tone} role={tone === "bad" ? "alert" : undefined}>
      {children}
    </div>
  );
}

/** Nothing, unless there is an error. */
export function ErrorNote({ error }: { error: unknown }): ReactNode {
  return error ? <Note tone="bad">{explain(error)}</Note> : null;
}

interface LoadedProps<T> {
  query: { data: T | undefined; error: unknown; refetch: () => unknown };
  children: (data: T) => ReactNode;
}

/** What was fetched stays in view while the server is away, but not once it refuses. */
export function Loaded<T>({ query, children }: LoadedProps<T>): ReactNode {
  const { data, error } = query;
  const isRefused = error instanceof ApiError && !error.mayPass;
  if (data !== undefined && !isRefused) return children(data);
  return error ? <Failed error={error} retry={() => query.refetch()} /> : <Loading />;
}

interface MoreProps {
  /** From `useList`. */
  list: { hasNextPage: boolean; isFetchingNextPage: boolean; fetchNextPage: () => unknown };
}

export function More({ list }: MoreProps): ReactNode {
  if (!list.hasNextPage) return null;
  return (
    <div className="more">
      <Button busy={list.isFetchingNextPage} onClick={() => list.fetchNextPage()}>
        Show more
      </Button>
    </div>
  );
}
