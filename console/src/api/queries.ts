/** The API as React hooks. A query's key is its address and its parameters. */

import {
  QueryClient,
  useInfiniteQuery,
  useIsFetching,
  useMutation,
  useQuery,
  type UseInfiniteQueryResult,
  type UseMutationResult,
  type UseQueryResult,
} from "@tanstack/react-query";
import { useCallback, useLayoutEffect, useRef, useState } from "react";

import { api, ApiError, type Page, type Query } from "./client";

export const queryClient = new QueryClient({
  defaultOptions: {
    queries: {
      // The server may be on this machine, so being offline says nothing about it.
      networkMode: "always",
      retry: (failures, error) => failures < 2 && error instanceof ApiError && error.mayPass,
    },
    mutations: { networkMode: "always" },
  },
});

interface Options {
  enabled?: boolean;
  /** In milliseconds, while the tab is visible. */
  refetchInterval?: number | false;
  staleTime?: number;
}

interface GetOptions<T> extends Omit<Options, "refetchInterval"> {
  /** It may depend on the last answer. */
  refetchInterval?: number | false | ((last?: T) => number | false);
}

export function useGet<T>(
  address: string,
  query?: Query,
  { refetchInterval: interval, ...options }: GetOptions<T> = {},
): UseQueryResult<T> {
  return useQuery({
    queryKey: [address, query],
    queryFn: ({ signal }) => api.get<T>(address, query, signal),
    refetchInterval: ({ state }) =>
      typeof interval === "function" ? interval(state.data) : interval,
    ...options,
  });
}

interface ListOptions extends Options {
  /** The answer to the query before stays in view until this one has its own. */
  keepsLast?: boolean;
}

/** A paged list, whose `data` is the items of all pages so far. `<More>` asks for the next. */
export function useList<T>(
  address: string,
  query?: Query,
  { keepsLast, ...options }: ListOptions = {},
): UseInfiniteQueryResult<T[]> {
  return useInfiniteQuery({
    queryKey: [address, query, "pages"],
    queryFn: ({ pageParam, signal }) =>
      api.get<Page<T>>(address, { ...query, page: pageParam }, signal),
    initialPageParam: null as string | null,
    getNextPageParam: (last) => last.next_page,
    select: (all) => all.pages.flatMap((page) => page.data),
    placeholderData: (last) => (keepsLast ? last : undefined),
    ...options,
  });
}

/**
 * A query's key, ending in a version of what it depends on. It keeps its version while a request is
 * under way, or else an answer that is slower than the changes would never come.
 */
export function useVersionedKey(key: unknown[], latest: string): unknown[] {
  const [version, setVersion] = useState(latest);
  const queryKey = [...key, version];
  const isUnderWay = useIsFetching({ queryKey, exact: true }) > 0;
  if (version !== latest && !isUnderWay) setVersion(latest);
  return queryKey;
}

/** Fetches again every query whose address begins with one of these. */
export function refresh(...prefixes: string[]): Promise<void> {
  return queryClient.invalidateQueries({
    predicate: ({ queryKey }) => prefixes.some((it) => String(queryKey[0]).startsWith(it)),
  });
}

/** A write, after which the queries below `refreshes` are fetched again. */
export function useChange<Input = void, Answer = unknown>(
  change: (input: Input) => Promise<Answer>,
  ...refreshes: string[]
): UseMutationResult<Answer, Error, Input> {
  const mutation = useMutation({ mutationFn: change, onSettled: () => void refresh(...refreshes) });
  const { mutate: start, isPending } = mutation;
  // The second half of a double click can come before the button is drawn as disabled.
  const isUnderWay = useRef(false);
  useLayoutEffect(() => {
    isUnderWay.current = isPending;
  });
  const mutate = useCallback<typeof start>(
    (...given) => {
      if (isUnderWay.current) return;
      isUnderWay.current = true;
      start(...given);
    },
    [start],
  );
  return { ...mutation, mutate };
}
