/** A file's bytes as text, and an edit of that text as bytes of the same form. */

import { asStored } from "../../text/typing";
import type { File } from "./model";

export interface Text {
  /** With its BOM, and its own line endings. */
  text: string;
  /** An `unknown` one is shown as Windows-1252, and is never written. */
  encoding: "utf-8" | "utf-16le" | "utf-16be" | "unknown";
}

export function bytesOf({ content, base64 }: File): Uint8Array<ArrayBuffer> {
  if (!base64) return new TextEncoder().encode(content);
  return Uint8Array.from(atob(content), (character) => character.charCodeAt(0));
}

export function textOf(file: File | null): Text {
  if (!file?.base64) return { text: file?.content ?? "", encoding: "utf-8" };
  const bytes = bytesOf(file);
  const encoding = bytes[0] === 0xff ? "utf-16le" : "utf-16be";
  try {
    const text = new TextDecoder(encoding, { fatal: true, ignoreBOM: true }).decode(bytes);
    if (text.startsWith("\uFEFF")) return { text, encoding };
  } catch {
    // It is not UTF-16 either.
  }
  return { text: new TextDecoder("windows-1252").decode(bytes), encoding: "unknown" };
}

export function edited(original: File | null, typed: string, executable: boolean): File {
  const { text, encoding } = textOf(original);
  if (encoding === "unknown") throw new Error("this file's encoding is not known");
  const content = asStored(typed, text);
  if (encoding === "utf-8") return { content, base64: false, executable };
  const units = content.split("").map((unit) => {
    const [high, low] = [unit.charCodeAt(0) >> 8, unit.charCodeAt(0) & 0xff];
    return String.fromCharCode(...(encoding === "utf-16le" ? [low, high] : [high, low]));
  });
  return { content: btoa(units.join("")), base64: true, executable };
}

/** What is unusual about a file, and does not show in its text. */
export function traitsOf(file: File): string[] {
  const { text, encoding } = textOf(file);
  const traits = {
    executable: file.executable,
    "UTF-16": encoding.startsWith("utf-16"),
    "not UTF-8": encoding === "unknown",
    BOM: encoding === "utf-8" && text.startsWith("\uFEFF"),
    CRLF: text.includes("\r\n"),
  };
  return Object.entries(traits).flatMap(([name, holds]) => (holds ? [name] : []));
}
