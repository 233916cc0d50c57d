import { withQuery } from "../../api/client";
import { stepAddress, type Tone } from "../../ui";

export const KINDS = [
  "call",
  "result",
  "approval",
  "connection",
  "attachment",
  "policy",
  "message",
  "session",
  "tombstone",
] as const;

export interface Line {
  at: number;
  session_id: string;
  /** A tombstone has none. */
  seq: number | null;
  principal: string;
  who: string;
  kind: (typeof KINDS)[number];
  action: string;
  tool: string | null;
  input: unknown;
  host: string | null;
  profile: string | null;
  rule: string | null;
  detail: string | null;
  redacted: boolean;
}

const TONES: Record<string, Tone> = {
  approved: "good",
  asked: "warn",
  unknown: "warn",
  interrupted: "warn",
  denied: "bad",
  failed: "bad",
};
const SUBJECTS = ["command", "code", "file_path", "url", "pattern", "skill", "action"];
const MOST_CHARACTERS = 200;

export function titleOf({ kind, action }: Line): string {
  return `${kind.charAt(0).toUpperCase()}${kind.slice(1)} ${action}`;
}

export function toneOf(action: string): Tone {
  return TONES[action] ?? "neutral";
}

/** The start of what a call acts on, for one row of a table. */
export function gist(input: unknown): string {
  const fields = Object(input) as Record<string, unknown>;
  const subject = SUBJECTS.map((name) => fields[name]).find((it) => typeof it === "string");
  return (subject ?? JSON.stringify(input) ?? "").slice(0, MOST_CHARACTERS);
}

export function addressOf({ session_id, seq }: Line): string {
  return withQuery(stepAddress(session_id), { seq });
}
