import { LockKeyhole, Pencil, Plus, Trash2 } from "lucide-react";
import { type ReactNode, useState } from "react";

import { useRole } from "../../account/me";
import { api, path } from "../../api/client";
import { useChange, useList } from "../../api/queries";
import {
  Button,
  type Column,
  Empty,
  Field,
  FormDialog,
  Loaded,
  Note,
  Page,
  Table,
  Time,
  toast,
} from "../../ui";

const SECRETS = "/v1/outboard/secrets";
/** All that an organisation can have. */
const MOST = 100;

interface Secret {
  /** The variable's name. */
  id: string;
  hosts: string[];
  updated_at: string;
}

export default function SecretsPage(): ReactNode {
  const isAdmin = useRole("admin");
  const list = useList<Secret>(SECRETS, { limit: MOST });
  const [dialog, setDialog] = useState<ReactNode>();
  const close = (): void => setDialog(undefined);
  const set = (secret?: Secret): void =>
    setDialog(<SecretForm secret={secret} all={list.data ?? []} onClose={close} />);

  const columns: Column<Secret>[] = [
    { title: "Variable", cell: (it) => <code>{it.id}</code> },
    {
      title: "Sent only to",
      kind: "main",
      cell: (it) => <span title={it.hosts.join(", ")}>{it.hosts.join(", ")}</span>,
    },
    { title: "Set", kind: "number", wideOnly: true, cell: (it) => <Time at={it.updated_at} /> },
  ];
  if (isAdmin) {
    columns.push({
      title: "Actions",
      kind: "actions",
      cell: (it) => (
        <>
          <Button
            kind="quiet"
            small
            icon={Pencil}
            label={`Replace ${it.id}`}
            onClick={() => set(it)}
          />
          <Button
            kind="quiet"
            small
            icon={Trash2}
            label={`Delete ${it.id}`}
            onClick={() => setDialog(<Delete name={it.id} onClose={close} />)}
          />
        </>
      ),
    });
  }

  return (
    <Page
      title="Secrets"
      about="Sessions get a placeholder. The proxy puts the value in, on the way to its hosts."
      actions={
        isAdmin && (
          <Button kind="primary" icon={Plus} onClick={() => set()}>
            New secret
          </Button>
        )
      }
    >
      <Loaded query={list}>
        {(secrets) =>
          secrets.length > 0 ? (
            <Table label="Secrets" columns={columns} rows={secrets} rowKey={(it) => it.id} />
          ) : (
            <Empty icon={LockKeyhole} title="There are no secrets">
              {isAdmin ? "Add" : "An admin can add"} a token that agents may use but never see, such
              as <code>GITHUB_TOKEN</code>.
            </Empty>
          )
        }
      </Loaded>
      {dialog}
    </Page>
  );
}

function SecretForm(props: { secret?: Secret; all: Secret[]; onClose: () => void }): ReactNode {
  const { secret, all, onClose } = props;
  const [name, setName] = useState(secret?.id ?? "");
  const [value, setValue] = useState("");
  const [hosts, setHosts] = useState(secret?.hosts.join(", ") ?? "");
  const save = useChange(async () => {
    const listed = hosts.split(/[\s,;]+/).filter(Boolean);
    await api.post(SECRETS, { name: name.trim(), value, hosts: listed });
    toast("Saved.");
    onClose();
  }, SECRETS);
  return (
    <FormDialog
      title={secret ? `Replace ${secret.id}` : "New secret"}
      action="Save"
      change={save}
      onSubmit={() => save.mutate()}
      onClose={onClose}
    >
      {!secret && (
        <Field label="Variable">
          <input
            required
            className="mono"
            placeholder="GITHUB_TOKEN"
            value={name}
            onChange={(event) => setName(event.target.value)}
          />
        </Field>
      )}
      {!secret && all.some((it) => it.id === name.trim()) && (
        <Note tone="warn">There is a secret of this name. Saving replaces it.</Note>
      )}
      <Field label="Value" hint="One line. It is stored encrypted, and never shown again.">
        <input
          required
          type="password"
          autoComplete="new-password"
          value={value}
          onChange={(event) => setValue(event.target.value)}
        />
      </Field>
      <Field label="Hosts" hint="Where it may be sent. The policy must allow these hosts too.">
        <input
          required
          autoCapitalize="off"
          placeholder="github.com, api.github.com"
          value={hosts}
          onChange={(event) => setHosts(event.target.value)}
        />
      </Field>
    </FormDialog>
  );
}

function Delete({ name, onClose }: { name: string; onClose: () => void }): ReactNode {
  const remove = useChange(async () => {
    await api.delete(SECRETS + path`/${name}`);
    toast("Deleted.");
    onClose();
  }, SECRETS);
  return (
    <FormDialog
      title={`Delete ${name}?`}
      action="Delete"
      danger
      change={remove}
      onSubmit={() => remove.mutate()}
      onClose={onClose}
    >
      <p>Sessions lose it after their present step. Its value cannot be brought back.</p>
    </FormDialog>
  );
}
