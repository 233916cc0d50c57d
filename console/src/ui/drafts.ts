/** Text that was typed and is not saved yet. It outlives the page, the tab and the sign-in. */

import { useEffect, useState } from "react";

import { type Me, useMe } from "../account/me";

export interface Draft<T> {
  value: T | undefined;
  /** The browser's storage is full, so it lasts only as long as this tab. */
  isAtRisk: boolean;
  set: (value: T) => void;
  discard: () => void;
}

const unstored = new Map<string, string>();

window.addEventListener("beforeunload", (event) => {
  if (unstored.size > 0) event.preventDefault();
});

function keyOf({ organization, user }: Me, name: string): string {
  return `outboard.draft.1/${organization}/${user}/${name}`;
}

function read(key: string): unknown {
  return JSON.parse(unstored.get(key) ?? localStorage.getItem(key) ?? "null") ?? undefined;
}

/** This person's drafts whose names begin so. */
export function draftsNamed<T>(me: Me, prefix: string): T[] {
  const keys = new Set([...Object.keys(localStorage), ...unstored.keys()]);
  return [...keys].filter((key) => key.startsWith(keyOf(me, prefix))).map((key) => read(key) as T);
}

/** `name` must stay the same for as long as the component lives. */
export function useDraft<T>(name: string): Draft<T> {
  const key = keyOf(useMe(), name);
  const [value, setValue] = useState(() => read(key) as T | undefined);
  // Tabs share a draft, so none writes over text that it does not show.
  useEffect(() => {
    const follow = (event: StorageEvent): void => {
      if (event.key === key || event.key === null) setValue(read(key) as T | undefined);
    };
    window.addEventListener("storage", follow);
    return () => window.removeEventListener("storage", follow);
  }, [key]);
  return {
    value,
    isAtRisk: unstored.has(key),
    set(next) {
      const text = JSON.stringify(next);
      try {
        localStorage.setItem(key, text);
        unstored.delete(key);
      } catch {
        unstored.set(key, text);
      }
      setValue(next);
    },
    discard() {
      localStorage.removeItem(key);
      unstored.delete(key);
      setValue(undefined);
    },
  };
}
