import { type ReactNode, useState } from "react";

import { useMe, useRole } from "../../account/me";
import { api } from "../../api/client";
import { useChange } from "../../api/queries";
import { Button, Copyable, Dialog, Facts, Field, FormDialog, Time } from "../../ui";
import { type Key, KEYS } from "./key";

const LIFETIMES = { 7: "In 7 days", 30: "In 30 days", 90: "In 90 days", 365: "In a year" };

interface Props {
  /** Whose it is at first. */
  user?: string;
  onClose: () => void;
}

export function NewKey({ user: given, onClose }: Props): ReactNode {
  const [me, isAdmin] = [useMe(), useRole("admin")];
  const [name, setName] = useState("");
  const [user, setUser] = useState(given ?? me.user);
  const [access, setAccess] = useState("same");
  const [listed, setListed] = useState("");
  const [days, setDays] = useState("90");
  // Not the mutation's result, since the query cache would keep that after the dialog has closed.
  const [issued, setIssued] = useState<Key & { key: string }>();
  const make = useChange(async () => {
    const scopes = { read: ["*:read"], listed: listed.split(/[\s,]+/).filter(Boolean) }[access];
    const expires_in_seconds = days ? Number(days) * 86_400 : undefined;
    const whose = user.trim().toLowerCase();
    setIssued(await api.post(KEYS, { name: name.trim(), user: whose, scopes, expires_in_seconds }));
  }, KEYS);

  if (issued) {
    return (
      <Dialog key="issued" title={`A new key for ${issued.user}`} onClose={onClose}>
        <Copyable label="Key" hint="Copy it now. It is never shown again." text={issued.key} />
        <Facts
          facts={{
            Scopes: <code>{issued.scopes.join(", ")}</code>,
            Expires: issued.expires_at ? <Time at={issued.expires_at} exact /> : "never",
          }}
        />
        <div className="dialog-actions">
          <Button kind="primary" onClick={onClose}>
            Done
          </Button>
        </div>
      </Dialog>
    );
  }
  return (
    <FormDialog
      title="New key"
      action="Make the key"
      change={make}
      onSubmit={() => make.mutate()}
      onClose={onClose}
    >
      <Field label="Name" hint="What will use it.">
        <input required value={name} onChange={(event) => setName(event.target.value)} />
      </Field>
      {isAdmin && (
        <Field label="User" hint="The key acts as this member, with their role.">
          <input
            required
            autoCapitalize="off"
            value={user}
            onChange={(event) => setUser(event.target.value)}
          />
        </Field>
      )}
      <Field label="Access">
        <select value={access} onChange={(event) => setAccess(event.target.value)}>
          <option value="same">The same as your present key</option>
          <option value="read">Read-only</option>
          <option value="listed">Only some scopes</option>
        </select>
      </Field>
      {access === "listed" && (
        <Field label="Scopes" hint="Each is AREA:read or AREA:write. Writing includes reading.">
          <input
            required
            className="mono"
            autoCapitalize="off"
            placeholder="sessions:write memory:read"
            value={listed}
            onChange={(event) => setListed(event.target.value)}
          />
        </Field>
      )}
      <Field label="Expires" hint="At the latest, when the key that you signed in with does.">
        <select value={days} onChange={(event) => setDays(event.target.value)}>
          {Object.entries(LIFETIMES).map(([value, words]) => (
            <option key={value} value={value}>
              {words}
            </option>
          ))}
          <option value="">Never</option>
        </select>
      </Field>
    </FormDialog>
  );
}
