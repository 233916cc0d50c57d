import { type ReactNode, useState } from "react";
import { Link, useLocation } from "wouter";

import { asTyped } from "../../text/typing";
import {
  Button,
  Checkbox,
  Discard,
  type Draft,
  Editor,
  ErrorNote,
  Form,
  Loaded,
  Note,
  toast,
  useDraft,
} from "../../ui";
import { edited, textOf } from "./encoding";
import { FileDiff } from "./FileDiff";
import {
  type Apply,
  type File,
  fileAddress,
  isVisible,
  type Place,
  storeName,
  useAccess,
  useAmend,
  useFileAt,
  type Version,
  versionAddress,
} from "./model";
import { isSkill, NEW_SKILL } from "./skill";

export const DRAFTS = "memory/";

interface Edit extends Place {
  base: number | null;
  text: string;
  executable: boolean;
}

/** Says what became of a write, and goes to where that shows. */
export function useAfterWrite(place: Place): (stored: Version | null) => void {
  const [, navigate] = useLocation();
  return (stored) => {
    if (stored?.kind === "conflict") {
      toast("Someone changed the same lines. Your change is kept here, as a conflict.", "bad");
    } else if (stored?.kind === "proposal") {
      toast("Proposed. Someone else must accept it.");
    } else if (stored?.kind === "merge") {
      toast("Saved, and merged with what others wrote meanwhile.");
    } else {
      toast(!stored ? "Nothing changed." : stored.file ? "Saved." : "Deleted.");
    }
    const waits = stored && !isVisible(stored);
    navigate(waits ? versionAddress(stored.number) : fileAddress(place), { replace: true });
  };
}

interface Props {
  place: Place;
  head: Version | null;
  /** What else a save does, once the file has the text. */
  onSaved?: (apply: Apply) => Promise<void>;
  onCancel?: () => void;
}

/** An edit stays based on the version that it began with, so the server can merge later ones. */
export function FileEditor(props: Props): ReactNode {
  const { place, head } = props;
  const draft = useDraft<Edit>(DRAFTS + JSON.stringify([place.store, place.path]));
  const [base, setBase] = useState(draft.value ? draft.value.base : (head?.number ?? null));
  // Another tab's draft may have begun with another version.
  if (draft.value && draft.value.base !== base) setBase(draft.value.base);
  return (
    <Loaded query={useFileAt(base)}>
      {(original) =>
        textOf(original).encoding === "unknown" ? (
          <Note>
            This file is neither UTF-8 nor UTF-16, so it cannot be edited here. Write it with{" "}
            <code>outboard memory put</code>.
          </Note>
        ) : (
          <EditForm {...props} draft={draft} base={base} original={original} />
        )
      }
    </Loaded>
  );
}

interface FormProps extends Props {
  draft: Draft<Edit>;
  base: number | null;
  original: File | null;
}

function EditForm({ place, head, draft, base, original, onSaved, onCancel }: FormProps): ReactNode {
  const { store, path } = place;
  const [, navigate] = useLocation();
  const [showsChanges, setShowsChanges] = useState(false);
  const access = useAccess(store);
  const isNewSkill = !original && storeName(store).kind === "skills" && isSkill(path);
  const untouched: Edit = {
    store,
    path,
    base,
    text: isNewSkill ? NEW_SKILL : asTyped(textOf(original).text),
    executable: original?.executable ?? false,
  };
  const edit = draft.value ?? untouched;
  function change(fields: Partial<Edit>): void {
    const next = { ...edit, ...fields };
    if (next.text === untouched.text && next.executable === untouched.executable) draft.discard();
    else draft.set(next);
  }

  const afterWrite = useAfterWrite(place);
  const write = useAmend(async (apply) => {
    const file = edited(original, edit.text, edit.executable);
    const stored = await apply({ type: "write", store, path, base, file });
    draft.discard();
    if (!stored || isVisible(stored)) await onSaved?.(apply);
    afterWrite(stored);
  });
  function cancel(): void {
    draft.discard();
    if (onCancel) onCancel();
    else navigate(fileAddress(place), { replace: true });
  }

  return (
    <Form onSubmit={() => write.mutate()}>
      <Editor
        label="Text"
        autoFocus
        value={edit.text}
        readOnly={write.isPending}
        isAtRisk={draft.isAtRisk}
        onChange={(text) => change({ text })}
      />
      {head && head.number > (base ?? 0) && (
        <Note tone="warn">
          {head.author.person} has written{" "}
          <Link to={versionAddress(head.number)}>version {head.number}</Link> since you began.
          Saving merges the two, or keeps yours as a conflict.
        </Note>
      )}
      <ErrorNote error={write.error} />
      <div className="row wrap">
        <div className="row memory-options">
          <Checkbox
            label="Executable"
            checked={edit.executable}
            onChange={(executable) => change({ executable })}
          />
          <Checkbox label="Show changes" checked={showsChanges} onChange={setShowsChanges} />
        </div>
        <div className="row">
          {draft.value ? <Discard onDiscard={cancel} /> : <Button onClick={cancel}>Cancel</Button>}
          <Button type="submit" kind="primary" busy={write.isPending}>
            {access === "review" ? "Propose" : onSaved ? "Save and resolve" : "Save"}
          </Button>
        </div>
      </div>
      {showsChanges && (
        <div className="panel">
          <FileDiff before={original} after={edited(original, edit.text, edit.executable)} />
        </div>
      )}
    </Form>
  );
}
