import { type ReactNode, useState } from "react";

import { api } from "../../api/client";
import { useChange } from "../../api/queries";
import { plural } from "../../text/format";
import { Visible } from "../../text/Visible";
import { Button, Copyable, Dialog, ErrorNote, Field, Form, Note, Time } from "../../ui";

interface Verification {
  heads: { events: number }[];
  log_head: string | null;
  tombstones: { session: string; at: number; by: string; reason: string; removed: boolean }[];
  faults: { session: string | null; seq: number | null; problem: string }[];
}

export function Verify({ onClose }: { onClose: () => void }): ReactNode {
  const [head, setHead] = useState("");
  const verify = useChange(() =>
    api.post<Verification>("/v1/outboard/audit/verify", {
      head: head.trim().toLowerCase() || undefined,
    }),
  );
  return (
    <Dialog title="Verify the log" onClose={onClose}>
      <Form onSubmit={() => verify.mutate()}>
        <p>
          This checks each session&rsquo;s chain of hashes, and names any event that was changed,
          removed or inserted.
        </p>
        <Field
          label="An earlier head (optional)"
          hint="With one, a log that was rewritten from end to end is caught too."
        >
          <input
            className="mono"
            pattern="\s*[0-9a-fA-F]{64}\s*"
            title="64 hexadecimal digits"
            value={head}
            onChange={(event) => setHead(event.target.value)}
          />
        </Field>
        <ErrorNote error={verify.error} />
        <div className="stack" role="status">
          {verify.data && <Findings {...verify.data} />}
        </div>
        <div className="dialog-actions">
          <Button type="submit" kind="primary" busy={verify.isPending}>
            Verify
          </Button>
        </div>
      </Form>
    </Dialog>
  );
}

function Findings({ heads, log_head: head, tombstones, faults }: Verification): ReactNode {
  const events = heads.reduce((sum, it) => sum + it.events, 0);
  return (
    <>
      {faults.length === 0 ? (
        <Note tone="good">
          The log is intact: {plural(events, "event")} in {plural(heads.length, "session")}.
        </Note>
      ) : (
        <Note tone="bad">
          <strong>The log is not intact.</strong> Keep a copy of the database, and compare it with a
          backup.
          <ul className="audit-list">
            {faults.map(({ session, seq, problem }, at) => (
              <li key={at}>
                {session && <code>{seq === null ? session : `${session}-${seq}`}: </code>}
                <Visible text={problem} />
              </li>
            ))}
          </ul>
        </Note>
      )}
      {tombstones.length > 0 && (
        <div>
          <h3>Removed or redacted</h3>
          <ul className="audit-list">
            {tombstones.map((it, at) => (
              <li key={at}>
                <code>{it.session.slice(0, 8)}</code> was {it.removed ? "removed" : "redacted"} by{" "}
                {it.by}, <Time at={it.at} />
                {it.reason && <Visible text={`: ${it.reason}`} />}
              </li>
            ))}
          </ul>
        </div>
      )}
      {faults.length === 0 && head && (
        <Copyable
          label="The head now"
          hint="Keep it on another machine, for next time."
          text={head}
        />
      )}
    </>
  );
}
