import { type ReactNode, useState } from "react";

import { Button } from "./Button";
import { Dialog } from "./Dialog";

/** Throws away what was typed, but only when asked twice. */
export function Discard({ onDiscard }: { onDiscard: () => void }): ReactNode {
  const [isAsking, setIsAsking] = useState(false);
  const close = (): void => setIsAsking(false);
  return (
    <>
      <Button onClick={() => setIsAsking(true)}>Discard</Button>
      {isAsking && (
        <Dialog title="Discard your edits?" onClose={close}>
          <p>They are not saved anywhere else.</p>
          <div className="dialog-actions">
            <Button onClick={close}>Keep editing</Button>
            <Button kind="danger" onClick={onDiscard}>
              Discard edits
            </Button>
          </div>
        </Dialog>
      )}
    </>
  );
}
