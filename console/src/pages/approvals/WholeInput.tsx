import "./approvals.css";

import type { ReactNode } from "react";

import { plural } from "../../text/format";
import { hasUnseen, Visible } from "../../text/Visible";
import { Note } from "../../ui";
import { isRounded } from "./waiting";

/** What a call acts on comes first, and the agent's own account of it last. */
const FIRST = ["command", "code", "action", "file_path", "url", "old_string", "new_string"];
const LAST = "description";

interface Argument {
  name: string;
  text: string;
}

function argumentsOf(input: unknown): Argument[] {
  const isObject = typeof input === "object" && input !== null && !Array.isArray(input);
  const rank = (name: string): number =>
    FIRST.includes(name) ? FIRST.indexOf(name) : FIRST.length + Number(name === LAST);
  return Object.entries(isObject ? input : { input })
    .sort(([a], [b]) => rank(a) - rank(b))
    .map(([name, value]) => ({
      name,
      text: typeof value === "string" && value ? value : JSON.stringify(value, null, 2),
    }));
}

function hasRounded(value: unknown): boolean {
  return value && typeof value === "object"
    ? Object.values(value).some(hasRounded)
    : isRounded(value);
}

/** A call's arguments, with nothing left out, cut short, folded away or reordered. */
export function WholeInput({ input }: { input: unknown }): ReactNode {
  const all = argumentsOf(input);
  return (
    <>
      {all.some(({ name, text }) => hasUnseen(name + text)) && (
        <Note tone="warn">
          This call has invisible characters. Each is shown below by its Unicode number.
        </Note>
      )}
      {hasRounded(input) && (
        <Note tone="warn">
          A very large number is rounded here. <code>outboard approvals</code> prints its digits.
        </Note>
      )}
      {all.length === 0 && <p className="muted">It has no arguments.</p>}
      {all.map(({ name, text }) => {
        const lines = text.replace(/\n$/, "").split("\n").length;
        return (
          <div key={name} className="argument">
            <div className="row muted small">
              <span className="grow">
                <Visible exact text={name} />
              </span>
              {lines > 1 && plural(lines, "line")}
            </div>
            <pre className="code in-order">
              <Visible exact text={text} />
            </pre>
          </div>
        );
      })}
    </>
  );
}
