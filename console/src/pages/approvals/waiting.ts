/** The calls that wait for a person. */

import { useInfiniteQuery, type UseInfiniteQueryResult } from "@tanstack/react-query";

import { type Page, request } from "../../api/client";

export const APPROVALS = "/v1/outboard/approvals";
const POLL_MILLISECONDS = 3000;

export interface Call {
  name: string;
  input: unknown;
}

export interface Waiting {
  /** The session that takes the answer. A sub-agent's call has its own in `approval.id`. */
  session_id: string;
  title?: string;
  owner?: string;
  approval: {
    id: { session: string; seq: number };
    call: Call;
    cwd: string;
    rule: string;
    reason: string;
    asked_at: number;
  };
}

export function idOf({ approval: { id } }: Waiting): string {
  return `${id.session}-${id.seq}`;
}

export function isRounded(value: unknown): boolean {
  return typeof value === "number" && Math.abs(value) > Number.MAX_SAFE_INTEGER;
}

/** A 64-bit id in a call's input must be shown with the digits that it has. */
function keepDigits(_: string, value: unknown, context?: { source: string }): unknown {
  const { rawJSON } = JSON as { rawJSON?: (source: string) => unknown };
  return isRounded(value) && context && rawJSON ? rawJSON(context.source) : value;
}

/** Oldest first. */
export function useWaiting(): UseInfiniteQueryResult<Waiting[]> {
  return useInfiniteQuery({
    queryKey: [APPROVALS, "inbox"],
    queryFn: async ({ pageParam: page, signal }) => {
      const response = await request("GET", APPROVALS, { query: { limit: 50, page }, signal });
      return JSON.parse(await response.text(), keepDigits) as Page<Waiting>;
    },
    initialPageParam: null as string | null,
    getNextPageParam: (last) => last.next_page,
    select: (all) => all.pages.flatMap((page) => page.data),
    refetchInterval: POLL_MILLISECONDS,
  });
}
