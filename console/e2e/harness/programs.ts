import { existsSync } from "node:fs";
import path from "node:path";

export function findOnPath(names: string[]): string {
  const directories = (process.env.PATH ?? "").split(path.delimiter);
  const found = names
    .flatMap((name) => directories.map((directory) => path.join(directory, name)))
    .find((file) => existsSync(file));
  if (!found) throw new Error(`these tests need one of ${names.join(", ")} on PATH`);
  return found;
}

export function outboardBinary(): string {
  const built = path.join(import.meta.dirname, "../../../target/debug/outboard");
  const binary = path.resolve(process.env.OUTBOARD_BINARY ?? built);
  if (!existsSync(binary)) {
    throw new Error(`there is no ${binary}; run \`cargo build\`, or set OUTBOARD_BINARY`);
  }
  return binary;
}

/** With no flag, the binary serves the console that is embedded in it. */
export function consoleFlags(): string[] {
  const directory = process.env.OUTBOARD_TEST_CONSOLE;
  return directory ? ["--console", path.resolve(directory)] : [];
}
