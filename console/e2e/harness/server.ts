import type { ChildProcessWithoutNullStreams } from "node:child_process";
import { randomInt } from "node:crypto";
import { end, type Machine } from "./machine";
import { consoleFlags } from "./programs";
import { User } from "./user";

const ADMIN_KEY = "the-first-admins-key";
const ATTEMPTS = 5;

/** The real `outboard serve`, with native sandboxes. */
export class Server {
  private child: ChildProcessWithoutNullStreams | undefined;
  readonly url: string;
  readonly admin: User;

  private constructor(
    private readonly machine: Machine,
    private readonly flags: string[],
    private readonly port: number,
  ) {
    this.url = `http://127.0.0.1:${port}`;
    this.admin = new User("admin", ADMIN_KEY, this.url, machine.model);
  }

  /** `{port}` in a flag stands for the server's own. */
  static async start(machine: Machine, flags: string[]): Promise<Server> {
    for (let attempt = 1; ; attempt++) {
      // Below the ports that clients are given, so that none takes it during a restart.
      const server = new Server(machine, flags, randomInt(15_000, 32_000));
      try {
        await server.startAgain();
        return server;
      } catch (error) {
        if (attempt === ATTEMPTS || !String(error).includes("in use")) throw error;
      }
    }
  }

  async stop(signal: "SIGKILL" | "SIGTERM" = "SIGKILL"): Promise<void> {
    if (this.child) await end(this.child, signal);
  }

  /** On the same port and database. */
  async startAgain(): Promise<void> {
    const port = String(this.port);
    const flags = this.flags.map((flag) => flag.replace("{port}", port));
    const args = ["serve", "--listen", port, "--pool", "0", ...consoleFlags(), ...flags];
    ({ child: this.child } = await this.machine.listen(args, { OUTBOARD_API_KEY: ADMIN_KEY }));
  }

  async restart(signal: "SIGKILL" | "SIGTERM" = "SIGKILL"): Promise<void> {
    await this.stop(signal);
    await this.startAgain();
  }
}
