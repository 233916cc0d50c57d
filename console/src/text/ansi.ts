/** A command's output as runs of styled text. Only colour and weight are taken from its escapes. */

import Anser from "anser";

export interface Run {
  text: string;
  /** The classes of text.css. */
  look: string;
}

/** Titles, links, the clipboard and the choice of a character set. */
// eslint-disable-next-line no-control-regex
const NOT_FOR_A_PAGE = /\x1b[\]P^_X][^\x07\x1b\n]*(?:\x07|\x1b\\)|\x1b[()][0-9A-B]/g;
/** Such as erasing a line, which grep and gcc put after each colour, and the parser takes to end it. */
// eslint-disable-next-line no-control-regex
const NO_COLOUR = /\x1b\[(?![\d;]*m)[0-?]*[ -/]*[@-~]/g;
const HUES = ["red", "yellow", "green", "cyan", "blue", "magenta"];
const DECORATIONS = new Set(["bold", "dim", "italic", "underline"]);

/** The nearest of the theme's colours, so that no output can make itself unreadable. */
function hueOf(rgb: string | null): string | undefined {
  const [red = 0, green = 0, blue = 0] = rgb?.split(",").map(Number) ?? [];
  const most = Math.max(red, green, blue);
  if (most - Math.min(red, green, blue) < 48) return most > 40 && most < 170 ? "dim" : undefined;
  const angle = Math.atan2(Math.sqrt(3) * (green - blue), 2 * red - green - blue);
  return HUES.at(Math.round((angle * 3) / Math.PI));
}

/** A carriage return begins a line, since on a terminal it could hide the one before. */
export function linesOfOutput(output: string): Run[][] {
  const plain = output.replace(NOT_FOR_A_PAGE, "").replace(NO_COLOUR, "");
  const text = plain.replace(/\r\n?/g, "\n").trimEnd();
  const lines: Run[][] = [[]];
  for (const { content, fg, bg, decorations } of Anser.ansiToJson(text, { remove_empty: true })) {
    const names = [hueOf(bg) ?? hueOf(fg), ...decorations.filter((it) => DECORATIONS.has(it))];
    const look = names.flatMap((name) => (name ? `ansi-${name}` : [])).join(" ");
    content.split("\n").forEach((text, at) => {
      if (at > 0) lines.push([]);
      if (text) lines.at(-1)?.push({ text, look });
    });
  }
  return lines;
}
