// One person's use of the API, for what a test arranges and checks behind the browser's back.

import { expect } from "@playwright/test";
import type { Model, Turn } from "./model";

export type Role = "viewer" | "member" | "admin";

interface Head {
  session: { is_running: boolean; summary: { outcome: { outcome: string } | null } };
}

export class User {
  constructor(
    readonly name: string,
    readonly key: string,
    readonly url: string,
    private readonly model: Model,
  ) {}

  /** A path that does not begin with `/` is below `/v1/outboard/`. */
  fetch(method: string, path: string, body?: unknown): Promise<Response> {
    return fetch(new URL(path, `${this.url}/v1/outboard/`), {
      method,
      headers: { authorization: `Bearer ${this.key}`, "content-type": "application/json" },
      body: body === undefined ? null : JSON.stringify(body),
    });
  }

  get<T>(path: string): Promise<T> {
    return this.ok("GET", path);
  }

  post<T>(path: string, body: unknown = {}): Promise<T> {
    return this.ok("POST", path, body);
  }

  async list<T>(path: string): Promise<T[]> {
    return (await this.get<{ data: T[] }>(path)).data;
  }

  /** Adds a user. It takes an admin. */
  async colleague(name: string, role: Role = "member"): Promise<User> {
    await this.post("users", { name, role });
    const { key } = await this.post<{ key: string }>("keys", { user: name, name: "laptop" });
    return new User(name, key, this.url, this.model);
  }

  /** Begins a session in which the model answers `task` with `turns`. Gives its id, `sesn_…`. */
  async begin(task: string, turns: Turn[] = []): Promise<string> {
    const tools = [{ type: "agent_toolset_20260401" }];
    const create = async (path: string, body: object) =>
      (await this.post<{ id: string }>(path, body)).id;
    const session = await create("/v1/sessions", {
      agent: await create("/v1/agents", { name: "coder", model: "default", tools }),
      environment_id: await create("/v1/environments", { name: "plain" }),
    });
    await this.say(session, task, turns);
    return session;
  }

  async say(session: string, text: string, turns: Turn[] = []): Promise<void> {
    this.model.on(text, turns);
    await this.post(`sessions/${session}/input`, { type: "message", text });
  }

  /** Waits until the session has stopped, and gives why: `done`, `waiting`, `failed`… */
  async settled(session: string): Promise<string> {
    let outcome: string | undefined;
    const look = async () => {
      const { session: now } = await this.get<Head>(`sessions/${session}/head`);
      outcome = now.is_running ? undefined : now.summary.outcome?.outcome;
      return outcome;
    };
    await expect.poll(look, { intervals: [50], timeout: 60_000 }).toBeDefined();
    return String(outcome);
  }

  /** Begins a session, and waits until it is done or waits for an approval. */
  async play(task: string, turns: Turn[] = []): Promise<string> {
    const session = await this.begin(task, turns);
    expect(["done", "waiting"]).toContain(await this.settled(session));
    return session;
  }

  async share(session: string): Promise<void> {
    await this.post(`sessions/${session}/sharing`, { shared: true });
  }

  private async ok<T>(method: string, path: string, body?: unknown): Promise<T> {
    const response = await this.fetch(method, path, body);
    if (!response.ok) throw new Error(`${method} ${path}: ${await response.text()}`);
    return (await response.json()) as T;
  }
}
