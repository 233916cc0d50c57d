// A small team's afternoon, which gives every page something to show.

import { filePage, SKILLS, write } from "./memory";
import { bash, call } from "./model";
import type { User } from "./user";

const POLICY = `permissions:
  ask: ["Bash(git push:*)", "Edit(migrations/**)"]
  deny: ["Bash(rm -rf:*)"]
limits:
  turns: 200
  cost: $5
`;
const NOTES = `# Team notes

- Run \`make test\` before every push.
- The staging database is reset at 02:00 UTC.
- Releases go out on Tuesdays.
`;
const SKILL = `---
description: Cuts a release. Use when asked to ship, tag or publish.
---
Run \`make test\`, then \`\${CLAUDE_SKILL_DIR}/tag.sh $0\`.
`;

/** Gives the address of each page, by a name. Every session in it is shared. */
export async function setScene(admin: User): Promise<Record<string, string>> {
  const [dev, ops] = [await admin.colleague("dev"), await admin.colleague("ops")];
  await admin.post("users/dev", { quota: { running: 4, tokens: 50e6, bytes: 2 ** 31 } });
  await admin.post("keys", {
    name: "metrics",
    scopes: ["monitoring:read"],
    expires_in_seconds: 9e6,
  });
  await admin.post("secrets", {
    name: "DEPLOY_TOKEN",
    value: "not-a-real-one",
    hosts: ["deploy.test"],
  });
  await admin.post("policy", { yaml: POLICY });

  const first = await write(ops, "MEMORY.md", NOTES);
  await write(ops, "runbooks/rollback.md", "# Rolling back\r\n\r\nRun `make rollback`.\r\n");
  await write(ops, "release/SKILL.md", SKILL, { store: SKILLS });
  await write(ops, "release/tag.sh", 'git tag "v$1"\n', { store: SKILLS, executable: true });
  const file_path = "/mnt/memory/team/MEMORY.md";
  const pushing = await dev.play("Fix the rounding of refunds", [
    call("Read", { file_path }, "I will read the team's notes **first**."),
    bash("echo 'round(total, 2)' > refund.py"),
    bash("rm -rf build"),
    call("Edit", {
      file_path,
      old_string: "Tuesdays.",
      new_string: "Thursdays.\n- Money is in cents.",
    }),
    call("Bash", {
      command: "git commit -am 'Round refunds' &&\n  git push origin main",
      description: "Push the fix",
    }),
  ]);
  const migrating = await ops.play("Index orders by customer", [
    call("Read", { file_path }),
    call("Write", {
      file_path: "/workspace/migrations/042.sql",
      content: "CREATE INDEX by_customer\n  ON orders (customer_id);\n",
    }),
  ]);
  const fork = (await dev.post<{ id: string }>(`sessions/${pushing}/fork`, { step: 1 })).id;
  for (const session of [pushing, migrating, fork]) await admin.share(session);
  const conflict = await write(ops, "MEMORY.md", NOTES.replace("Tuesdays", "Mondays"), {
    base: first,
  });
  await write(dev, "release/SKILL.md", `${SKILL}Then update the changelog.\n`, {
    store: SKILLS,
    propose: true,
  });

  const session = `/sessions/${pushing.slice("sesn_".length)}`;
  return {
    sessions: "/sessions",
    timeline: session,
    changes: `${session}/changes`,
    files: `${session}/files?file=refund.py`,
    forks: `${session}/forks?against=${fork.slice("sesn_".length)}`,
    approvals: "/approvals",
    memory: "/memory",
    skills: "/memory/skills",
    proposals: "/memory/proposals",
    conflicts: "/memory/conflicts",
    history: "/memory/history",
    text: filePage("MEMORY.md"),
    preview: filePage("MEMORY.md", "preview"),
    blame: filePage("MEMORY.md", "blame"),
    editor: filePage("MEMORY.md", "edit"),
    version: `/memory/versions/${first}`,
    conflict: `/memory/versions/${conflict}`,
    audit: "/audit",
    usage: "/usage",
    members: "/members",
    keys: "/keys",
    secrets: "/secrets",
    policy: "/policy",
    missing: "/nowhere",
  };
}
