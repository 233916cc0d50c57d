import "./text.css";

import type { ReactNode } from "react";

/** Characters that have no shape, or that reorder their neighbours. */
const UNSEEN = /((?![\t\n])[\p{Cc}\p{Cf}\p{Zl}\p{Zp}\p{Default_Ignorable_Code_Point}])/u;
/** Also those that look like a space, and to a shell are none. */
const INEXACT = /((?![\t\n ])[\p{Cc}\p{Cf}\p{Z}\p{Co}\p{Default_Ignorable_Code_Point}\u2800])/u;
/** Prose needs joiners and variation selectors, for emoji and for many scripts. */
const MISLEADING = /((?![\t\n\r])[\p{Cc}\u202A-\u202E\u2066-\u2069\u{E0000}-\u{E007F}])/u;
/** Past this many, the marks are plain text, which costs no element each. */
const MOST_ELEMENTS = 500;

function mark(character: string): string {
  const code = character.codePointAt(0) ?? 0;
  return `U+${code.toString(16).toUpperCase().padStart(4, "0")}`;
}

function spell(parts: string[]): string {
  return parts.map((part, at) => (at % 2 ? `‹${mark(part)}›` : part)).join("");
}

/** For prose, and for places that take only a string, such as a title. */
export function visibleProse(text: string): string {
  return spell(text.split(MISLEADING));
}

/** Whether `<Visible exact>` would mark any of it. */
export function hasUnseen(text: string): boolean {
  return INEXACT.test(text);
}

/** Text from a sandbox or a model, with each invisible character shown by its number. */
export function Visible({ text, exact }: { text: string; exact?: boolean }): ReactNode {
  const parts = text.split(exact ? INEXACT : UNSEEN);
  if (parts.length > 2 * MOST_ELEMENTS) return spell(parts);
  return parts.map((part, at) =>
    at % 2 ? (
      <span key={at} className="control-mark" title="An invisible character">
        {mark(part)}
      </span>
    ) : (
      part
    ),
  );
}
