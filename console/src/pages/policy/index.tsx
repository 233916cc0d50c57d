import { FlaskConical } from "lucide-react";
import { type ReactNode, useState } from "react";

import { api } from "../../api/client";
import { queryClient, useChange, useGet } from "../../api/queries";
import { DiffView } from "../../text/DiffView";
import { asStored, asTyped } from "../../text/typing";
import {
  Button,
  Discard,
  Editor,
  ErrorNote,
  Form,
  FormDialog,
  Loaded,
  Note,
  Page,
  toast,
  useDraft,
} from "../../ui";
import { DryRun, type Rehearsal } from "./DryRun";

const POLICY = "/v1/outboard/policy";
const SESSIONS = [10, 50, 200];
const EXAMPLE = `# There is no policy yet. For example:
permissions:
  ask: ["Bash(git push:*)"]
sandbox:
  network:
    allowed_hosts: [github.com]`;

interface Edit {
  /** The stored text that it began with. */
  base: string;
  text: string;
}

export default function PolicyPage(): ReactNode {
  return (
    <Page title="Policy" about="The most that any session may do, in the form of outboard.yaml.">
      <Loaded query={useGet<{ yaml: string }>(POLICY)}>
        {({ yaml }) => <PolicyEditor stored={yaml} />}
      </Loaded>
    </Page>
  );
}

function PolicyEditor({ stored }: { stored: string }): ReactNode {
  const draft = useDraft<Edit>("policy");
  const { base, text } = draft.value ?? { base: stored, text: asTyped(stored) };
  const [sessions, setSessions] = useState(50);
  const [isConfirming, setIsConfirming] = useState(false);
  const isOvertaken = base !== stored;

  const rehearse = useChange((tried: string) =>
    api.post<Rehearsal>(`${POLICY}/rehearsal`, { yaml: tried, sessions }),
  );
  const save = useChange(async () => {
    const saved = await api.post(POLICY, { yaml: asStored(text, base), replaces: base });
    queryClient.setQueryData([POLICY, undefined], saved);
    draft.discard();
    rehearse.reset();
    setIsConfirming(false);
    toast("Saved. Running sessions get it after their present step.");
  }, POLICY);

  return (
    <>
      <Form onSubmit={() => rehearse.mutate(text)}>
        <Editor
          label="Policy"
          value={text}
          placeholder={EXAMPLE}
          readOnly={save.isPending}
          isAtRisk={draft.isAtRisk}
          onChange={(next) =>
            next === asTyped(stored) ? draft.discard() : draft.set({ base, text: next })
          }
        />
        {isOvertaken && (
          <Note tone="warn">
            <div className="stack">
              Someone has changed the policy since you began. Bring their change into your text, or
              saving will undo it.
              <DiffView before={asTyped(base)} after={asTyped(stored)} />
              <div>
                <Button onClick={() => draft.set({ base: stored, text })}>
                  Go on with my text
                </Button>
              </div>
            </div>
          </Note>
        )}
        <div className="row wrap">
          <Button
            type="submit"
            icon={FlaskConical}
            busy={rehearse.isPending}
            disabled={!text.trim()}
          >
            Dry run
          </Button>
          <select
            aria-label="Sessions to try it on"
            value={sessions}
            onChange={(event) => setSessions(Number(event.target.value))}
          >
            {SESSIONS.map((count) => (
              <option key={count} value={count}>
                on the last {count} sessions
              </option>
            ))}
          </select>
          <span className="grow" />
          <div className="row">
            {draft.value && <Discard onDiscard={draft.discard} />}
            <Button
              kind="primary"
              disabled={!draft.value || isOvertaken}
              onClick={() => {
                save.reset();
                setIsConfirming(true);
              }}
            >
              Review and save
            </Button>
          </div>
        </div>
      </Form>
      <ErrorNote error={rehearse.error} />
      {rehearse.data && <DryRun rehearsal={rehearse.data} isStale={rehearse.variables !== text} />}
      {isConfirming && (
        <FormDialog
          title="Save the policy?"
          action="Save"
          wide
          change={save}
          onSubmit={() => save.mutate()}
          onClose={() => setIsConfirming(false)}
        >
          <DiffView before={asTyped(base)} after={text} />
          <p className="muted">It binds every session of the organisation, running ones too.</p>
        </FormDialog>
      )}
    </>
  );
}
