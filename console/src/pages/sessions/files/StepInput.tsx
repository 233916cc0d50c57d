import { type ReactNode, useState } from "react";

import { wholeNumber } from "../session";

interface Props {
  label: string;
  step: number | undefined;
  last: number;
  /** What it means to give none. */
  blank: string;
  onChange: (step: number | undefined) => void;
}

export function StepInput({ label, step, last, blank, onChange }: Props): ReactNode {
  // What is typed may be no step yet.
  const [typed, setTyped] = useState<string>();
  return (
    <label className="row nowrap step-input">
      <span className="muted">{label}</span>
      <input
        type="number"
        min={0}
        max={last}
        placeholder={blank}
        value={typed ?? step ?? ""}
        onBlur={() => setTyped(undefined)}
        onChange={({ target }) => {
          setTyped(target.value);
          if (target.validity.valid) onChange(wholeNumber(target.value));
        }}
      />
    </label>
  );
}
