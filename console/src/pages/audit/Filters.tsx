/** The filters live in the address, so a view of the trail can be linked to. */

import { SlidersHorizontal } from "lucide-react";
import { type ComponentProps, type ReactNode, useRef, useState } from "react";
import { useSearchParams } from "wouter";

import type { Query } from "../../api/client";
import { Button, Checkbox, Field, Form, useShortcuts } from "../../ui";
import { KINDS } from "./line";

const NAMES = ["kind", "who", "tool", "host", "session", "since", "until", "denied"] as const;
type Name = (typeof NAMES)[number];

export function queryOf(search: URLSearchParams): Query {
  return Object.fromEntries(NAMES.map((name) => [name, search.get(name)]));
}

/** In the address a time is milliseconds, and in its field the reader's own clock. */
function localTime(milliseconds: string | null): string {
  const date = new Date(Number(milliseconds ?? NaN));
  if (Number.isNaN(date.getTime())) return "";
  return new Date(date.getTime() - date.getTimezoneOffset() * 60_000).toISOString().slice(0, 16);
}

function fieldsOf(search: URLSearchParams): Record<Name, string> {
  const plain = Object.fromEntries(NAMES.map((name) => [name, search.get(name) ?? ""]));
  const [since, until] = [localTime(search.get("since")), localTime(search.get("until"))];
  return { ...(plain as Record<Name, string>), since, until };
}

export function Filters(): ReactNode {
  const [search, setSearch] = useSearchParams();
  const [fields, setFields] = useState(() => fieldsOf(search));
  const [followed, setFollowed] = useState(String(search));
  if (followed !== String(search)) {
    setFollowed(String(search));
    setFields(fieldsOf(search));
  }
  const [isOpen, setIsOpen] = useState(false);
  const first = useRef<HTMLInputElement>(null);
  useShortcuts({ "/": () => first.current?.focus() });

  function apply(changes: Partial<Record<Name, string>> = {}): void {
    const given = Object.entries({ ...fields, ...changes }).filter(([, value]) => value.trim());
    setSearch(
      given.map(([name, value]): [string, string] => [
        name,
        name === "since" || name === "until" ? String(new Date(value).getTime()) : value.trim(),
      ]),
    );
  }
  const field = (label: string, name: Name, more: ComponentProps<"input"> = {}): ReactNode => (
    <Field label={label}>
      <input
        autoCapitalize="off"
        value={fields[name]}
        onChange={(event) => setFields({ ...fields, [name]: event.target.value })}
        {...more}
      />
    </Field>
  );

  return (
    <div className="audit-filters stack" data-open={isOpen || undefined}>
      <Button icon={SlidersHorizontal} aria-expanded={isOpen} onClick={() => setIsOpen(!isOpen)}>
        Filters{search.size > 0 && ` (${search.size})`}
      </Button>
      <Form onSubmit={apply}>
        <div className="audit-fields">
          {field("Who", "who", { ref: first })}
          <Field label="Kind">
            <select value={fields.kind} onChange={(event) => apply({ kind: event.target.value })}>
              <option value="">Any</option>
              {KINDS.map((kind) => (
                <option key={kind}>{kind}</option>
              ))}
            </select>
          </Field>
          {field("Tool", "tool", { placeholder: "Bash" })}
          {field("Host", "host", { placeholder: "*.github.com" })}
          {field("Session", "session", { placeholder: "Its id" })}
          {field("From", "since", { type: "datetime-local" })}
          {field("Before", "until", { type: "datetime-local" })}
        </div>
        <div className="row">
          <Checkbox
            label="Only what was denied"
            checked={fields.denied === "true"}
            onChange={(checked) => apply({ denied: checked ? "true" : "" })}
          />
          <span className="grow" />
          {search.size > 0 && (
            <Button kind="quiet" onClick={() => setSearch({})}>
              Clear
            </Button>
          )}
          <Button type="submit">Filter</Button>
        </div>
      </Form>
    </div>
  );
}
