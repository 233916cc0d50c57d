import { type ChangeEvent, type ReactNode, useState } from "react";
import { useLocation } from "wouter";

import { useMe } from "../../account/me";
import { api } from "../../api/client";
import { useChange } from "../../api/queries";
import { Field, FormDialog, Note } from "../../ui";
import { pageOf, SESSIONS } from "./session";
import type { Session } from "./types";

const BLANK = { text: "", url: "", branch: "", model: "", check: "" };
type Task = typeof BLANK;

function begin({ text, url, branch, model, check }: Task): Promise<Session> {
  const given = (value: string): string | undefined => value.trim() || undefined;
  const repository = given(url) && { url: given(url), branch: given(branch) };
  return api.post("/v1/outboard/tasks", {
    text,
    repository,
    model: given(model),
    check: given(check),
  });
}

export function NewSession({ onClose }: { onClose: () => void }): ReactNode {
  const me = useMe();
  const [, navigate] = useLocation();
  const [task, setTask] = useState(BLANK);
  const start = useChange(begin, SESSIONS);
  const bind = (name: keyof Task): object => ({
    value: task[name],
    onChange: (event: ChangeEvent<HTMLInputElement>) =>
      setTask({ ...task, [name]: event.target.value }),
  });

  return (
    <FormDialog
      title="New session"
      action="Start"
      change={start}
      onClose={onClose}
      onSubmit={() => start.mutate(task, { onSuccess: (session) => navigate(pageOf(session)) })}
    >
      {!me.model && (
        <Note tone="warn">No model is configured. Name one below, or set it in outboard.yaml.</Note>
      )}
      <Field
        label="Task"
        hint={me.directory && `The agent works on a private copy of ${me.directory}.`}
      >
        <textarea rows={5} required placeholder="What should the agent do?" {...bind("text")} />
      </Field>
      {me.mode === "server" && (
        <div className="field-pair">
          <Field label="Repository" hint="Optional. The policy must allow its host.">
            <input type="url" placeholder="https://…" {...bind("url")} />
          </Field>
          <Field label="Branch">
            <input placeholder="default" disabled={!task.url} {...bind("branch")} />
          </Field>
        </div>
      )}
      <Field label="Check" hint="Optional. The task is done only when this command passes.">
        <input className="mono" {...bind("check")} />
      </Field>
      <Field label="Model" hint={me.models.length > 0 && `Allowed: ${me.models.join(", ")}`}>
        <input placeholder={me.model ?? "anthropic/…"} required={!me.model} {...bind("model")} />
      </Field>
    </FormDialog>
  );
}
