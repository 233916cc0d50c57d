import { KeyRound, Plus } from "lucide-react";
import { type ReactNode, useState } from "react";

import { useRole } from "../../account/me";
import { api, path } from "../../api/client";
import { useChange, useList } from "../../api/queries";
import { plural } from "../../text/format";
import { Visible } from "../../text/Visible";
import {
  Badge,
  Button,
  Checkbox,
  type Column,
  Empty,
  Facts,
  FormDialog,
  Loaded,
  More,
  Page,
  Table,
  Time,
  toast,
} from "../../ui";
import { type Key, KEYS } from "./key";
import { NewKey } from "./NewKey";

const ACCESS: Record<string, string> = { "*:write": "Full", "*:read": "Read-only" };

export default function KeysPage(): ReactNode {
  const [isAdmin, mayChange] = [useRole("admin"), useRole("member")];
  const [withRevoked, setWithRevoked] = useState(false);
  const list = useList<Key>(KEYS, { include_archived: withRevoked, limit: 100 });
  const [isMaking, setIsMaking] = useState(false);
  const [revoking, setRevoking] = useState<Key>();

  const columns: Column<Key>[] = [
    {
      title: "Name",
      kind: "main",
      cell: (it) => (
        <>
          <Visible text={it.name} /> <code className="muted wide-only">{it.id.slice(0, 12)}</code>
          {!it.name && <span className="muted"> unnamed</span>}
        </>
      ),
    },
    { title: "User", cell: (it) => <span className="nowrap">{it.user}</span> },
    { title: "Access", wideOnly: true, cell: (it) => <Access scopes={it.scopes} /> },
    { title: "Made", wideOnly: true, cell: (it) => <Time at={it.created_at} /> },
    { title: "Expires", wideOnly: true, cell: (it) => <Expiry at={it.expires_at} /> },
    {
      title: "Actions",
      kind: "actions",
      cell: (it) =>
        it.archived_at ? (
          <Badge>revoked</Badge>
        ) : (
          mayChange && (
            <Button kind="quiet" small onClick={() => setRevoking(it)}>
              Revoke
            </Button>
          )
        ),
    },
  ];

  return (
    <Page
      title="Keys"
      about={`${isAdmin ? "Everyone’s" : "Your"} keys for the API, the command line and this console.`}
      actions={
        <>
          <Checkbox label="Show revoked" checked={withRevoked} onChange={setWithRevoked} />
          {mayChange && (
            <Button kind="primary" icon={Plus} onClick={() => setIsMaking(true)}>
              New key
            </Button>
          )}
        </>
      }
    >
      <Loaded query={list}>
        {(keys) =>
          keys.length > 0 ? (
            <Table label="Keys" columns={columns} rows={keys} rowKey={(it) => it.id} />
          ) : (
            <Empty icon={KeyRound} title="There are no keys">
              Make one for each machine or program, so that each can be revoked by itself.
            </Empty>
          )
        }
      </Loaded>
      <More list={list} />
      {isMaking && <NewKey onClose={() => setIsMaking(false)} />}
      {revoking && <Revoke target={revoking} onClose={() => setRevoking(undefined)} />}
    </Page>
  );
}

function Access({ scopes }: { scopes: string[] }): ReactNode {
  const all = scopes.join(", ");
  return (
    <span className="nowrap" title={all}>
      {ACCESS[all] ??
        (scopes.length <= 2 && all ? <code>{all}</code> : plural(scopes.length, "scope"))}
    </span>
  );
}

function Expiry({ at }: { at: string | null }): ReactNode {
  if (!at) return <span className="muted">never</span>;
  return Date.parse(at) < Date.now() ? <Badge tone="warn">expired</Badge> : <Time at={at} />;
}

function Revoke({ target, onClose }: { target: Key; onClose: () => void }): ReactNode {
  const [descendants, setDescendants] = useState(false);
  const revoke = useChange(async () => {
    const address = KEYS + path`/${target.id}`;
    const left = (await api.delete<{ descendants: string[] }>(address, { descendants }))
      .descendants;
    toast(
      left.length > 0
        ? `Revoked. Still working: ${plural(left.length, "key")} made with it.`
        : "Revoked.",
    );
    onClose();
  }, KEYS);
  return (
    <FormDialog
      title="Revoke this key?"
      action="Revoke"
      danger
      change={revoke}
      onSubmit={() => revoke.mutate()}
      onClose={onClose}
    >
      <Facts
        facts={{
          Name: target.name && <Visible text={target.name} />,
          Id: <code>{target.id}</code>,
          User: target.user,
          Scopes: <code>{target.scopes.join(", ")}</code>,
        }}
      />
      <p>Whatever uses it stops at once. If you signed in with it, you are signed out.</p>
      <Checkbox
        label="It has leaked: also revoke the keys that were made with it"
        checked={descendants}
        onChange={setDescendants}
      />
    </FormDialog>
  );
}
