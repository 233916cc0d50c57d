/** Server-sent events. `EventSource` cannot send a key, so this reads them through `fetch`. */

import { createParser, type EventSourceMessage } from "eventsource-parser";

import { type Query, request } from "./client";

export type Frame = EventSourceMessage;

/** The server pings every ten seconds. */
const SILENCE_MILLISECONDS = 35_000;

/** Hands over the frames of each piece that arrives, until the stream ends or falls silent. */
export async function readStream(
  address: string,
  query: Query,
  signal: AbortSignal,
  onFrames: (frames: Frame[]) => void,
): Promise<void> {
  const watchdog = new AbortController();
  const arm = (): number => window.setTimeout(() => watchdog.abort(), SILENCE_MILLISECONDS);
  let timer = arm();
  try {
    const either = AbortSignal.any([signal, watchdog.signal]);
    const { body } = await request("GET", address, { query, signal: either });
    const reader = body?.pipeThrough(new TextDecoderStream()).getReader();
    const frames: Frame[] = [];
    const parser = createParser({ onEvent: (frame) => frames.push(frame) });
    for (;;) {
      const piece = await reader?.read();
      if (piece?.value === undefined || signal.aborted) return;
      clearTimeout(timer);
      timer = arm();
      parser.feed(piece.value);
      onFrames(frames.splice(0));
    }
  } finally {
    clearTimeout(timer);
    watchdog.abort();
  }
}
