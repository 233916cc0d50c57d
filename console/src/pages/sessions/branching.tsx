/** Going back to a step: in a new session, or in this one. */

import { type ReactNode, useState } from "react";
import { useLocation } from "wouter";

import { api } from "../../api/client";
import { useChange } from "../../api/queries";
import { Visible } from "../../text/Visible";
import { Badge, Checkbox, Dialog, Field, FormDialog, toast, toastError } from "../../ui";
import { pageOf, route, send, SESSIONS } from "./session";
import type { Session } from "./types";

interface Props {
  session: Session;
  step?: number;
  onClose: () => void;
}

interface StepProps {
  session: Session;
  value: string;
  onChange: (value: string) => void;
  /** What it means to give none, if one may. */
  blank?: string;
}

function StepField({ session, value, onChange, blank }: StepProps): ReactNode {
  const last = session.summary.steps;
  return (
    <Field label="Step" hint={`From 0, the start, to ${last}.`}>
      <input
        type="number"
        min={0}
        required={!blank}
        placeholder={blank}
        value={value}
        onChange={(event) => onChange(event.target.value)}
      />
    </Field>
  );
}

export function ForkDialog({ session, step: given, onClose }: Props): ReactNode {
  const [, navigate] = useLocation();
  const [step, setStep] = useState(String(given ?? ""));
  const [text, setText] = useState("");
  const change = useChange(async () => {
    const fork = await api.post<Session>(route(session, "fork"), {
      step: step ? Number(step) : null,
    });
    // The fork exists by now, so a refused message must not invite a second one.
    if (text.trim()) await send(fork, { type: "message", text }).catch(toastError);
    navigate(pageOf(fork));
  }, SESSIONS);
  return (
    <FormDialog
      title="Fork this session"
      action="Fork"
      change={change}
      onClose={onClose}
      onSubmit={change.mutate}
    >
      <p>
        A new session of yours begins with the conversation and the files as they were after the
        step. This one stays as it is.
      </p>
      <StepField session={session} value={step} onChange={setStep} blank="the present" />
      <Field label="Message" hint="Optional. With one, the fork starts work at once.">
        <textarea rows={3} value={text} onChange={(event) => setText(event.target.value)} />
      </Field>
    </FormDialog>
  );
}

/** A write to shared memory by an abandoned step. */
interface LeftBehind {
  path: string;
  version: number;
  reverted: boolean;
  refusal: string | null;
}

export function RewindDialog({ session, step: given, onClose }: Props): ReactNode {
  const [, navigate] = useLocation();
  const [step, setStep] = useState(String(given ?? ""));
  const [revertsMemory, setRevertsMemory] = useState(false);
  const change = useChange(async () => {
    const asked = { step: Number(step), revert_memory: revertsMemory };
    const { memory } = await api.post<{ memory: LeftBehind[] }>(route(session, "rewind"), asked);
    navigate(pageOf(session), { replace: true });
    if (memory.length === 0) {
      toast(`Rewound to step ${asked.step}.`);
      onClose();
    }
    return memory;
  }, SESSIONS);

  if (change.data) {
    return (
      <Dialog title={`Rewound to step ${step}`} onClose={onClose}>
        <p>The steps that were left behind had written to shared memory:</p>
        {change.data.map(({ path, version, reverted, refusal }) => (
          <div key={version}>
            <div className="row">
              <code className="grow">
                <Visible text={path} />
              </code>
              <Badge tone={reverted ? "good" : "warn"}>{reverted ? "reverted" : "kept"}</Badge>
            </div>
            {refusal && (
              <p className="muted small">
                <Visible text={refusal} />
              </p>
            )}
          </div>
        ))}
      </Dialog>
    );
  }
  return (
    <FormDialog
      title="Rewind this session"
      action="Rewind"
      danger
      change={change}
      onClose={onClose}
      onSubmit={change.mutate}
    >
      <p>
        The conversation and the files go back to how they were after the step. Later steps stay in
        the audit trail, and what they did outside the sandbox is not undone.
      </p>
      <StepField session={session} value={step} onChange={setStep} />
      <Checkbox
        label="Also revert what later steps wrote to memory"
        checked={revertsMemory}
        onChange={setRevertsMemory}
      />
    </FormDialog>
  );
}
