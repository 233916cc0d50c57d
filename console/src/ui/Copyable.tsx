import { Check, Copy } from "lucide-react";
import { type ReactNode, useId, useRef, useState } from "react";

import { Button } from "./Button";

export function Copyable(props: { label: string; hint: string; text: string }): ReactNode {
  const id = useId();
  const field = useRef<HTMLInputElement>(null);
  const [isCopied, setIsCopied] = useState(false);
  function copy(): void {
    // Without HTTPS there is no clipboard, and the selection is there to be copied by hand.
    field.current?.select();
    if (!isSecureContext) return;
    navigator.clipboard.writeText(props.text).then(
      () => setIsCopied(true),
      () => setIsCopied(false),
    );
  }
  return (
    <div className="field">
      <label htmlFor={id}>{props.label}</label>
      <div className="row">
        <input ref={field} id={id} className="mono grow" readOnly value={props.text} />
        <Button icon={isCopied ? Check : Copy} onClick={copy}>
          {isCopied ? "Copied" : "Copy"}
        </Button>
      </div>
      <p className="muted small">{props.hint}</p>
    </div>
  );
}
