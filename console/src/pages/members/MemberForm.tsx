import { type ReactNode, useState } from "react";

import { type Role, useMe } from "../../account/me";
import { api, path } from "../../api/client";
import { useChange, useGet } from "../../api/queries";
import { bytes, compact } from "../../text/format";
import { Field, FormDialog, toast } from "../../ui";
import { type Member, parseQuota, type Quota, spellQuota, USERS } from "./member";

const ROLES: Record<Role, string> = {
  viewer: "Reads what is shared.",
  member: "Runs sessions, answers approvals and writes memory.",
  admin: "Sees and changes everything, private sessions and the policy included.",
};

/** With no member, it adds one. */
export function MemberForm(props: { member?: Member; onClose: () => void }): ReactNode {
  const { member, onClose } = props;
  const me = useMe();
  const address = USERS + path`/${member?.id ?? ""}`;
  const used = useGet<{ usage: { tokens: number; bytes: number } }>(address, undefined, {
    enabled: Boolean(member),
  }).data?.usage;
  const [name, setName] = useState("");
  const [role, setRole] = useState(member?.role ?? "member");
  const [typed, setTyped] = useState<Partial<Record<keyof Quota, string>>>({});
  const textOf = (it: keyof Quota): string =>
    typed[it] ?? spellQuota(it, member?.quota[it] ?? null);

  const save = useChange(async () => {
    const amount = (it: keyof Quota): number | null => parseQuota(it, textOf(it));
    const quota = { running: amount("running"), tokens: amount("tokens"), bytes: amount("bytes") };
    if (member) {
      // Only what was changed here, which leaves another admin's change to the rest.
      await api.post(address, {
        role: role === member.role ? undefined : role,
        quota: Object.keys(typed).length > 0 ? quota : undefined,
      });
    } else {
      await api.post(USERS, { name: name.trim().toLowerCase(), role, quota });
    }
    toast(member ? "Saved." : "Added. They sign in with a key, or through your provider.");
    onClose();
  }, USERS);

  const quotaField = (it: keyof Quota, label: string, hint: string): ReactNode => (
    <Field label={label} hint={hint}>
      <input
        placeholder="No limit"
        value={textOf(it)}
        onChange={(event) => setTyped({ ...typed, [it]: event.target.value })}
      />
    </Field>
  );
  return (
    <FormDialog
      title={member ? `Change ${member.id}` : "Add a member"}
      action={member ? "Save" : "Add"}
      change={save}
      onSubmit={() => save.mutate()}
      onClose={onClose}
    >
      {!member && (
        <Field label="Name" hint="For single sign-on, their email address. It cannot be changed.">
          <input
            required
            autoCapitalize="off"
            value={name}
            onChange={(event) => setName(event.target.value)}
          />
        </Field>
      )}
      {member?.id !== me.user && (
        <Field label="Role" hint={ROLES[role]}>
          <select value={role} onChange={(event) => setRole(event.target.value as Role)}>
            {Object.keys(ROLES).map((it) => (
              <option key={it}>{it}</option>
            ))}
          </select>
        </Field>
      )}
      {quotaField("running", "Sessions at once", "Further ones wait.")}
      {quotaField(
        "tokens",
        "Tokens a month",
        `Such as 50M.${used ? ` Used this month: ${compact(used.tokens)}.` : ""}`,
      )}
      {quotaField(
        "bytes",
        "Uploads",
        `Such as 2 GiB.${used ? ` In use: ${bytes(used.bytes)}.` : ""}`,
      )}
    </FormDialog>
  );
}
