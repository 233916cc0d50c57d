import type { ReactNode } from "react";

import { Note } from "./states";

interface Props {
  label: string;
  value: string;
  placeholder?: string;
  autoFocus?: boolean;
  /** While it is being saved, so that nothing is typed that the save would miss. */
  readOnly: boolean;
  /** From `useDraft`. */
  isAtRisk: boolean;
  onChange: (text: string) => void;
}

/** A file's text. Ctrl-Enter submits the form around it. */
export function Editor({ label, isAtRisk, onChange, ...rest }: Props): ReactNode {
  return (
    <>
      <textarea
        className="editor mono"
        aria-label={label}
        rows={16}
        spellCheck={false}
        autoCapitalize="off"
        autoCorrect="off"
        onChange={(event) => onChange(event.target.value)}
        onKeyDown={({ key, ctrlKey, metaKey, currentTarget: { form } }) => {
          if (key !== "Enter" || !(ctrlKey || metaKey)) return;
          form?.querySelector<HTMLElement>("[type=submit]")?.click();
        }}
        {...rest}
      />
      {isAtRisk && (
        <Note tone="warn">
          This browser has no room to keep the draft. Save it before you close the tab.
        </Note>
      )}
    </>
  );
}
