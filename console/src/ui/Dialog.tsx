import { X } from "lucide-react";
import { type ReactNode, useId, useLayoutEffect, useRef } from "react";

import { Button } from "./Button";
import { Form } from "./Field";
import { ErrorNote } from "./states";

interface Props {
  title: string;
  wide?: boolean;
  onClose: () => void;
  children: ReactNode;
}

/** Open for as long as it is rendered. The browser keeps the focus inside, and Escape closes it. */
export function Dialog({ title, wide, onClose, children }: Props): ReactNode {
  const dialog = useRef<HTMLDialogElement>(null);
  const titleId = useId();
  useLayoutEffect(() => {
    const element = dialog.current;
    element?.showModal();
    element?.querySelector<HTMLElement>("input, textarea, select, [type=submit]")?.focus();
    return () => element?.close();
  }, []);

  return (
    <dialog
      ref={dialog}
      className="dialog"
      data-wide={wide || undefined}
      aria-labelledby={titleId}
      onClose={onClose}
    >
      <div className="row">
        <h2 id={titleId} className="grow">
          {title}
        </h2>
        <Button kind="quiet" icon={X} label="Close" onClick={onClose} />
      </div>
      {children}
    </dialog>
  );
}

interface FormProps extends Props {
  /** The words on the button that submits. */
  action: string;
  danger?: boolean;
  /** From `useChange`. */
  change: { isPending: boolean; error: unknown };
  onSubmit: () => void;
}

export function FormDialog(props: FormProps): ReactNode {
  const { action, danger, change, onSubmit, children, ...dialog } = props;
  return (
    <Dialog {...dialog}>
      <Form onSubmit={onSubmit}>
        {children}
        <ErrorNote error={change.error} />
        <div className="dialog-actions">
          <Button onClick={dialog.onClose}>Cancel</Button>
          <Button type="submit" kind={danger ? "danger" : "primary"} busy={change.isPending}>
            {action}
          </Button>
        </div>
      </Form>
    </Dialog>
  );
}
