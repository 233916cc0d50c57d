// Shared memory through the API.

import type { User } from "./user";

const TEAM = "team:default";
export const SKILLS = "skills:default";

interface Version {
  number: number;
  file: { content: string; base64: boolean; executable: boolean } | null;
}

interface Write {
  store?: string;
  /** Left out: the newest version. */
  base?: number;
  executable?: boolean;
  propose?: boolean;
}

export function filePage(path: string, view?: string, store = TEAM): string {
  return `/memory/file?${String(new URLSearchParams({ store, path, ...(view && { view }) }))}`;
}

export async function head(user: User, path: string, store = TEAM): Promise<Version | null> {
  const query = String(new URLSearchParams({ store, path }));
  return (await user.get<{ version: Version | null }>(`memory/head?${query}`)).version;
}

export async function readBytes(user: User, path: string, store = TEAM): Promise<Buffer | null> {
  const file = (await head(user, path, store))?.file;
  return file ? Buffer.from(file.content, file.base64 ? "base64" : "utf8") : null;
}

export async function read(user: User, path: string, store = TEAM): Promise<string | undefined> {
  return (await readBytes(user, path, store))?.toString();
}

/** Gives the new version's number. */
export async function write(
  user: User,
  path: string,
  content: string | Buffer,
  { store = TEAM, base, executable = false, propose = false }: Write = {},
): Promise<number> {
  const file = { content: Buffer.from(content).toString("base64"), base64: true, executable };
  base ??= (await head(user, path, store))?.number;
  const changes = [{ type: "write", store, path, base, file, propose }];
  const answer = await user.post<{ outcomes: { version?: Version }[] }>("memory/changes", {
    changes,
  });
  const version = answer.outcomes[0]?.version;
  if (!version) throw new Error(`${path} was not stored: ${JSON.stringify(answer)}`);
  return version.number;
}

export async function countOpen(user: User): Promise<number> {
  return (await user.list("memory/versions?open=true")).length;
}
