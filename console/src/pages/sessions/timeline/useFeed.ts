import { useMemo, useSyncExternalStore } from "react";

import { Feed, type FeedState } from "./feed";
import { type Item, itemsOf } from "./items";

export function useFeed(
  route: string,
  log: string,
  isSubAgent: boolean,
): [Feed, FeedState, Item[]] {
  const feed = useMemo(() => new Feed(route, log, isSubAgent), [route, log, isSubAgent]);
  const state = useSyncExternalStore(feed.subscribe, () => feed.state);
  const items = useMemo(() => itemsOf(state.entries ?? []), [state.entries]);
  return [feed, state, items];
}
