// A scratch home, state directory and project, in which the real `outboard` runs.

import { spawn, type ChildProcessWithoutNullStreams } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import path from "node:path";
import { createInterface } from "node:readline";
import { text } from "node:stream/consumers";
import { MODEL, type Model } from "./model";
import { outboardBinary } from "./programs";

interface Ran {
  status: number | null;
  stdout: string;
  stderr: string;
}

export async function end(
  child: ChildProcessWithoutNullStreams,
  signal: NodeJS.Signals,
): Promise<void> {
  if (child.exitCode !== null || child.signalCode !== null) return;
  child.kill(signal);
  await once(child, "exit");
}

export class Machine {
  readonly root = mkdtempSync(path.join(tmpdir(), "outboard-console-"));
  readonly project = path.join(this.root, "project");
  /** All that its servers wrote to stderr. */
  log = "";
  /** For every command that starts from now on. */
  readonly environment: Record<string, string> = {};
  private readonly children: ChildProcessWithoutNullStreams[] = [];

  /** `config` is the user's own outboard.yaml, beside the model and its prices. */
  constructor(
    readonly model: Model,
    config: string,
  ) {
    const prices = `prices: { "${MODEL}": { input: $3, output: $15 } }`;
    this.write("state/outboard.yaml", `model: ${MODEL}\n${prices}\n${config}\n`);
    mkdirSync(this.project);
  }

  /** `file` is below the root, so the project's files are in `project/`. */
  write(file: string, content: string | Uint8Array): void {
    const target = path.join(this.root, file);
    mkdirSync(path.dirname(target), { recursive: true });
    writeFileSync(target, content);
  }

  spawn(args: string[], environment: Record<string, string> = {}): ChildProcessWithoutNullStreams {
    const child = spawn(outboardBinary(), args, {
      cwd: this.project,
      env: {
        PATH: process.env.PATH,
        LANG: "C.UTF-8",
        HOME: path.join(this.root, "home"),
        OUTBOARD_HOME: path.join(this.root, "state"),
        GIT_CONFIG_NOSYSTEM: "1",
        ...this.model.environment,
        ...this.environment,
        ...environment,
      },
    });
    this.children.push(child);
    child.stdin.end();
    return child;
  }

  async run(args: string[], environment: Record<string, string> = {}): Promise<Ran> {
    const child = this.spawn(args, environment);
    const [stdout, stderr] = await Promise.all([
      text(child.stdout),
      text(child.stderr),
      once(child, "exit"),
    ]);
    return { status: child.exitCode, stdout, stderr };
  }

  /** Starts a command, and waits until it listens. `console` is the address that `ui` opens. */
  async listen(
    args: string[],
    environment: Record<string, string> = {},
  ): Promise<{ child: ChildProcessWithoutNullStreams; console: string | undefined }> {
    const child = this.spawn([...args, "--json"], environment);
    child.stderr.on("data", (chunk: Buffer) => (this.log += chunk.toString()));
    const closed = once(child, "close");
    for await (const line of createInterface({ input: child.stdout })) {
      const printed = JSON.parse(line) as { type: string; console?: string };
      if (printed.type === "listening") return { child, console: printed.console };
      this.log += `${line}\n`;
    }
    await closed;
    throw new Error(`outboard ${args.join(" ")} did not start:\n${this.log}`);
  }

  async dispose(): Promise<void> {
    await Promise.all(this.children.map((child) => end(child, "SIGKILL")));
    // Sandboxes take a moment to follow their owner.
    rmSync(this.root, { recursive: true, force: true, maxRetries: 10 });
  }
}
