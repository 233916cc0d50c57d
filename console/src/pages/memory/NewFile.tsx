import { Plus } from "lucide-react";
import { type ReactNode, useState } from "react";
import { useLocation } from "wouter";

import { api } from "../../api/client";
import { useChange } from "../../api/queries";
import { Button, Field, FormDialog } from "../../ui";
import { fileAddress, MEMORY, type Store } from "./model";

const FORMS = {
  file: { label: "Path", hint: "Such as notes/deploy.md.", pattern: ".*\\S.*", suffix: "" },
  skill: {
    label: "Name",
    hint: "Letters, digits and -_.: only. People load it by typing /name.",
    pattern: "[A-Za-z0-9_.:\\-]+",
    suffix: "/SKILL.md",
  },
};

interface Props {
  what: keyof typeof FORMS;
  store: Store;
  kind?: "plain" | "primary";
}

/** Asks for a name, and opens the editor there. Nothing is stored until that saves. */
export function NewFile({ what, store, kind = "primary" }: Props): ReactNode {
  const { label, hint, pattern, suffix } = FORMS[what];
  const [, navigate] = useLocation();
  const [name, setName] = useState<string>();
  const open = useChange(async (path: string) => {
    const place = { store: store.store, path };
    // The server judges the path now, before any text is typed for it.
    await api.get(`${MEMORY}/head`, place);
    navigate(fileAddress(place, "edit"));
  });
  if (store.access === "read_only") return null;
  return (
    <>
      <Button kind={kind} icon={Plus} onClick={() => setName("")}>
        New {what}
      </Button>
      {name !== undefined && (
        <FormDialog
          title={`New ${what}`}
          action="Write it"
          change={open}
          onSubmit={() => open.mutate(name.trim() + suffix)}
          onClose={() => setName(undefined)}
        >
          <Field label={label} hint={hint}>
            <input
              required
              pattern={pattern}
              autoCapitalize="off"
              value={name}
              onChange={(event) => setName(event.target.value)}
            />
          </Field>
        </FormDialog>
      )}
    </>
  );
}
