// Each test has a model, a machine and a server of its own.

import { test as base, expect } from "@playwright/test";
import { Machine } from "./machine";
import { Model } from "./model";
import { consoleFlags } from "./programs";
import { Server } from "./server";
import type { User } from "./user";
import { watch } from "./watch";

export { expect };
export * from "./checks";
export { bash, call, gate, LAST_WORDS, type Turn } from "./model";
export type { Server, User };

interface Options {
  /** The machine's outboard.yaml. */
  config: string;
  /** For `outboard serve`. */
  flags: string[];
}

interface Fixtures {
  model: Model;
  machine: Machine;
  /** Those that a page may reach. */
  origins: Set<string>;
  server: Server;
  admin: User;
  /** Signs in with the user's key, on the way to `path` below `/console`. */
  visit: (user: User, path: string) => Promise<void>;
  /** Starts `outboard ui` on the machine, and gives the address that it would open. */
  ui: (...args: string[]) => Promise<string>;
}

export const test = base.extend<Options & Fixtures>({
  config: ["", { option: true }],
  flags: [[], { option: true }],

  // Playwright reads a fixture's needs from this pattern.
  // eslint-disable-next-line no-empty-pattern
  model: async ({}, provide) => {
    const model = await Model.start();
    await provide(model);
    model.stop();
  },

  // eslint-disable-next-line no-empty-pattern
  origins: ({}, provide) => provide(new Set()),

  machine: async ({ model, config }, provide, info) => {
    const machine = new Machine(model, config);
    await provide(machine);
    await machine.dispose();
    if (info.status !== info.expectedStatus) {
      await info.attach("server.log", { body: machine.log });
    }
  },

  server: async ({ machine, flags, origins }, provide) => {
    const server = await Server.start(machine, flags);
    origins.add(server.url);
    await provide(server);
  },

  admin: ({ server }, provide) => provide(server.admin),

  context: async ({ context, origins }, provide) => {
    const violations = await watch(context, origins);
    await provide(context);
    expect(violations).toEqual([]);
  },

  visit: ({ page }, provide) =>
    provide(async (user, path) => {
      await page.goto(`${user.url}/console${path}`);
      const field = page.getByLabel("API key");
      await field.fill(user.key);
      await field.press("Enter");
      await expect(field).toBeHidden();
    }),

  ui: ({ machine, origins }, provide) =>
    provide(async (...args) => {
      const { console: url = "" } = await machine.listen([
        "ui",
        "--no-open",
        ...consoleFlags(),
        ...args,
      ]);
      origins.add(new URL(url).origin);
      return url;
    }),
});
