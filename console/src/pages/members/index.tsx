import { KeyRound, Pencil, Plus, UserMinus } from "lucide-react";
import { type ReactNode, useState } from "react";

import { useMe, useRole } from "../../account/me";
import { api, path } from "../../api/client";
import { useChange, useList } from "../../api/queries";
import { bytes, compact } from "../../text/format";
import {
  Badge,
  Button,
  Checkbox,
  type Column,
  Dialog,
  Field,
  FormDialog,
  Loaded,
  More,
  Page,
  Table,
  Time,
  toast,
} from "../../ui";
import { KEYS } from "../keys/key";
import { NewKey } from "../keys/NewKey";
import { type Member, type Quota, USERS } from "./member";
import { MemberForm } from "./MemberForm";

function quotaColumn(title: string, name: keyof Quota, format: (amount: number) => string) {
  return {
    title,
    kind: "number",
    wideOnly: true,
    cell: ({ quota }) =>
      quota[name] === null ? <span className="muted">no limit</span> : format(quota[name]),
  } satisfies Column<Member>;
}

export default function MembersPage(): ReactNode {
  const [me, isAdmin] = [useMe(), useRole("admin")];
  const [withGone, setWithGone] = useState(false);
  const list = useList<Member>(USERS, { include_archived: withGone, limit: 1000 });
  const [dialog, setDialog] = useState<ReactNode>();
  const close = (): void => setDialog(undefined);

  const actions = (it: Member): ReactNode => (
    <>
      <Button
        kind="quiet"
        small
        icon={Pencil}
        label={`Change ${it.id}`}
        onClick={() => setDialog(<MemberForm member={it} onClose={close} />)}
      />
      <Button
        kind="quiet"
        small
        icon={KeyRound}
        label={`Make a key for ${it.id}`}
        onClick={() => setDialog(<NewKey user={it.id} onClose={close} />)}
      />
      <Button
        kind="quiet"
        small
        icon={UserMinus}
        label={`Offboard ${it.id}`}
        disabled={it.id === me.user}
        onClick={() => setDialog(<Offboard name={it.id} onClose={close} />)}
      />
    </>
  );
  const columns: Column<Member>[] = [
    {
      title: "Name",
      kind: "main",
      cell: (it) => (
        <>
          {it.id} {it.id === me.user && <span className="muted">(you)</span>}
        </>
      ),
    },
    {
      title: "Role",
      cell: ({ role, archived_at: gone }) => (
        <Badge tone={gone ? "warn" : role === "admin" ? "accent" : "neutral"}>
          {gone ? "offboarded" : role}
        </Badge>
      ),
    },
    quotaColumn("Sessions at once", "running", String),
    quotaColumn("Tokens a month", "tokens", compact),
    quotaColumn("Uploads", "bytes", bytes),
    { title: "Added", kind: "number", wideOnly: true, cell: (it) => <Time at={it.created_at} /> },
  ];
  if (isAdmin) {
    columns.push({
      title: "Actions",
      kind: "actions",
      cell: (it) => !it.archived_at && actions(it),
    });
  }

  return (
    <Page
      title="Members"
      about={`The people in ${me.organization}, with their roles and quotas.`}
      actions={
        <>
          <Checkbox label="Show offboarded" checked={withGone} onChange={setWithGone} />
          {isAdmin && (
            <Button
              kind="primary"
              icon={Plus}
              onClick={() => setDialog(<MemberForm onClose={close} />)}
            >
              Add a member
            </Button>
          )}
        </>
      }
    >
      <Loaded query={list}>
        {(members) => (
          <Table
            label="Members"
            columns={columns}
            rows={members.toSorted((a, b) => a.id.localeCompare(b.id))}
            rowKey={(it) => it.id}
          />
        )}
      </Loaded>
      <More list={list} />
      {dialog}
    </Page>
  );
}

function Offboard({ name, onClose }: { name: string; onClose: () => void }): ReactNode {
  const [typed, setTyped] = useState("");
  const offboard = useChange(
    async () => {
      if (typed.trim() !== name) throw new Error(`type ${name} to confirm`);
      const address = USERS + path`/${name}/offboard`;
      const left = (await api.post<{ keys_made_for_others: string[] }>(address))
        .keys_made_for_others;
      if (left.length === 0) {
        toast(`${name} is offboarded.`);
        onClose();
      }
      return left;
    },
    USERS,
    KEYS,
  );
  if (offboard.data?.length) {
    return (
      <Dialog key="left" title={`${name} is offboarded`} onClose={onClose}>
        <p>They made these keys for other people, and so have seen them. Revoke them under Keys.</p>
        <pre className="code">{offboard.data.join("\n")}</pre>
      </Dialog>
    );
  }
  return (
    <FormDialog
      title={`Offboard ${name}?`}
      action="Offboard"
      danger
      change={offboard}
      onSubmit={() => offboard.mutate()}
      onClose={onClose}
    >
      <p>
        This ends their keys and sign-in, stops their sessions, and erases the secrets in their
        vaults. It cannot be undone, and the name is never given out again.
      </p>
      <Field label="Their name, to confirm">
        <input
          required
          autoCapitalize="off"
          value={typed}
          onChange={(event) => setTyped(event.target.value)}
        />
      </Field>
    </FormDialog>
  );
}
