/** Shared memory as the API gives it, and the console's addresses for it. */

import type { UseMutationResult, UseQueryResult } from "@tanstack/react-query";
import { useRef } from "react";

import { ApiError, request, withQuery } from "../../api/client";
import { useChange, useGet, useList } from "../../api/queries";

export const MEMORY = "/v1/outboard/memory";

export interface Place {
  store: string;
  path: string;
}

export interface File {
  content: string;
  /** The bytes are not UTF-8. */
  base64: boolean;
  executable: boolean;
}

export interface Author {
  person: string;
  session: string | null;
  step: number | null;
  at: number;
}

export interface Version extends Place {
  number: number;
  /** Null for a deletion. */
  file: File | null;
  /** In a list that was asked for without contents. */
  bytes?: number;
  kind: "write" | "merge" | "revert" | "conflict" | "proposal";
  base: number | null;
  previous: number | null;
  source: number | null;
  author: Author;
  closed: { how: "resolved" | "accepted" | "rejected"; person: string; at: number } | null;
}

export type Access = "read_only" | "review" | "read_write";

export interface Store {
  store: string;
  access: Access;
  files: number;
}

export type Change =
  | ({ type: "write"; base: number | null; file: File | null } & Place)
  | { type: "revert" | "accept" | "reject" | "resolve"; version: number };

type Outcome =
  | { type: "unchanged" }
  | { type: "stored"; version: Version }
  | { type: "refused"; reason: string };

/** Makes a change. Gives the version that it stored, if any, and throws if it was refused. */
export type Apply = (change: Change) => Promise<Version | null>;

/** Whether readers of its path ever got it. */
export function isVisible({ kind }: Version): boolean {
  return kind !== "conflict" && kind !== "proposal";
}

export function storeName(store: string): { kind: string; name: string } {
  const colon = store.indexOf(":");
  return { kind: store.slice(0, colon), name: store.slice(colon + 1) };
}

export function storeAddress(store: string): string {
  return withQuery(storeName(store).kind === "skills" ? "/memory/skills" : "/memory", { store });
}

export type View = "preview" | "blame" | "history" | "readers" | "edit";

export function fileAddress({ store, path }: Place, view?: View): string {
  return withQuery("/memory/file", { store, path, view });
}

export function versionAddress(number: number): string {
  return `/memory/versions/${number}`;
}

export function useStores(): ReturnType<typeof useList<Store>> {
  return useList<Store>(`${MEMORY}/stores`);
}

/** The signed-in person's. */
export function useAccess(store: string): Access {
  return useStores().data?.find((it) => it.store === store)?.access ?? "read_only";
}

export function useHead({ store, path }: Place): UseQueryResult<{ version: Version | null }> {
  return useGet(`${MEMORY}/head`, { store, path });
}

interface Lookup<T> {
  data: T | undefined;
  error: unknown;
  refetch: () => unknown;
}

/** What a version holds. No version holds no file. */
export function useFileAt(number: number | null): Lookup<File | null> {
  const found = useGet<Version>(`${MEMORY}/versions/${number}`, undefined, {
    enabled: number !== null,
  });
  return { ...found, data: number === null ? null : found.data?.file };
}

/**
 * Work that changes memory. A change whose answer was lost is sent again under the same key, since
 * two equal additions would otherwise both be kept.
 */
export function useAmend<Input = void>(
  work: (apply: Apply, input: Input) => Promise<void>,
): UseMutationResult<void, Error, Input> {
  const unanswered = useRef(new Map<string, string>());

  const apply: Apply = async (change) => {
    const [keys, sent] = [unanswered.current, JSON.stringify(change)];
    const idempotencyKey = keys.get(sent) ?? crypto.getRandomValues(new Uint32Array(4)).join("-");
    keys.set(sent, idempotencyKey);
    const options = { body: { changes: [change] }, idempotencyKey };
    const response = await request("POST", `${MEMORY}/changes`, options).catch((error: unknown) => {
      if (error instanceof ApiError && !error.mayPass) keys.delete(sent);
      throw error;
    });
    const [outcome] = ((await response.json()) as { outcomes: [Outcome] }).outcomes;
    keys.delete(sent);
    if (outcome.type === "refused") throw new Error(`nothing was changed: ${outcome.reason}`);
    return outcome.type === "stored" ? outcome.version : null;
  };
  return useChange((input: Input) => work(apply, input), MEMORY);
}
