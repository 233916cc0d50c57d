import type { Role } from "../../account/me";

export const USERS = "/v1/outboard/users";

export interface Quota {
  running: number | null;
  tokens: number | null;
  bytes: number | null;
}

export interface Member {
  /** Their name. */
  id: string;
  role: Role;
  quota: Quota;
  created_at: string;
  /** When they were offboarded. */
  archived_at: string | null;
}

/** The suffixes that each quota may be typed with, the largest first. */
const UNITS: Record<keyof Quota, [suffix: string, size: number][]> = {
  running: [],
  tokens: [
    ["B", 1e9],
    ["M", 1e6],
    ["k", 1e3],
  ],
  bytes: [
    ["TiB", 2 ** 40],
    ["GiB", 2 ** 30],
    ["MiB", 2 ** 20],
    ["KiB", 2 ** 10],
  ],
};
const EXAMPLES = { running: "4", tokens: "50M", bytes: "2 GiB" };

/** Exact, so that saving a form leaves a quota that was not touched as it is. */
export function spellQuota(name: keyof Quota, amount: number | null): string {
  if (amount === null) return "";
  const [suffix, size] = UNITS[name].find(([, it]) => amount >= it && amount % it === 0) ?? ["", 1];
  return `${amount / size}${name === "bytes" && suffix ? " " : ""}${suffix}`;
}

/** As on the command line, a size's unit is a power of 1024 however it is spelt. */
export function parseQuota(name: keyof Quota, typed: string): number | null {
  const text = typed.trim().toLowerCase();
  if (text === "" || text === "none") return null;
  const [, digits, letter] = /^(\d+(?:\.\d+)?)\s*(?:([a-z])(?:i?b)?)?$/.exec(text) ?? [];
  const size = letter ? UNITS[name].find(([it]) => it[0]?.toLowerCase() === letter)?.[1] : 1;
  const amount = Math.round(Number(digits) * (size ?? NaN));
  if (!Number.isSafeInteger(amount) || (!letter && digits?.includes("."))) {
    throw new Error(
      `“${typed}” is not an amount; write it like ${EXAMPLES[name]}, or leave it empty`,
    );
  }
  if (name === "running" && amount === 0) throw new Error("allow at least one session at once");
  return amount;
}
