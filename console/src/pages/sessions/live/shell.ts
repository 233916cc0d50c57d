/** xterm.js, wired to a shell in the sandbox. */

import "@xterm/xterm/css/xterm.css";

import { FitAddon } from "@xterm/addon-fit";
import { Terminal } from "@xterm/xterm";

import { openSocket } from "../../../api/socket";
import { type Connection, endOf } from "./connection";

type Report =
  { type: "ready" } | { type: "exit"; code: number } | { type: "error"; message: string };

const FONT = { fontFamily: '"JetBrains Mono", ui-monospace, monospace', fontSize: 13 };
const THEME = {
  background: "#101215",
  foreground: "#e3e6ea",
  cursor: "#52cbbb",
  selectionBackground: "#3f4650",
};
const HYPERLINK = 8;
/** Well below the most that the server takes in one frame. */
const PIECE_BYTES = 16 << 10;

export async function runShell(
  element: HTMLElement,
  address: string,
  signal: AbortSignal,
  report: (connection: Connection) => void,
): Promise<void> {
  // Cells are measured once, so the font must be there first.
  await document.fonts.load(`${FONT.fontSize}px ${FONT.fontFamily}`);
  signal.throwIfAborted();
  const terminal = new Terminal({
    ...FONT,
    theme: THEME,
    lineHeight: 1.15,
    scrollback: 5000,
    minimumContrastRatio: 4.5,
  });
  const fit = new FitAddon();
  terminal.loadAddon(fit);
  // A link's words could hide its address. With no add-on, titles and the clipboard are ignored too.
  terminal.parser.registerOscHandler(HYPERLINK, () => true);
  terminal.open(element);
  fit.fit();
  const observer = new ResizeObserver(() => element.clientWidth > 0 && fit.fit());
  observer.observe(element);
  signal.addEventListener("abort", () => {
    observer.disconnect();
    terminal.dispose();
  });

  const socket = await openSocket(address, { columns: terminal.cols, rows: terminal.rows }, signal);
  const send = (data: string | Uint8Array<ArrayBuffer>): void => {
    if (socket.readyState === WebSocket.OPEN) socket.send(data);
  };
  const resize = (): void =>
    send(JSON.stringify({ type: "resize", columns: terminal.cols, rows: terminal.rows }));
  terminal.onResize(resize);
  terminal.onBinary((text) => send(Uint8Array.from(text, (it) => it.charCodeAt(0))));
  terminal.onData((text) => {
    const bytes = new TextEncoder().encode(text);
    for (let at = 0; at < bytes.length; at += PIECE_BYTES)
      send(bytes.subarray(at, at + PIECE_BYTES));
  });

  let end: Connection | undefined;
  socket.addEventListener("message", ({ data }: MessageEvent<string | ArrayBuffer>) => {
    if (typeof data !== "string") return terminal.write(new Uint8Array(data));
    const said = JSON.parse(data) as Report;
    if (said.type === "exit")
      end = { state: "ended", why: `The shell ended with status ${said.code}` };
    if (said.type === "error") end = { state: "failed", error: said.message };
    if (said.type !== "ready") return;
    resize();
    terminal.focus();
    report({ state: "open" });
  });
  socket.addEventListener("close", (event) => signal.aborted || report(end ?? endOf(event)));
}
