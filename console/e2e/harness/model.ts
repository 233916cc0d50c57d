// A stand-in for Anthropic's Messages API, which plays the turns that a test gave for a message.

import { once } from "node:events";
import { createServer, type IncomingMessage, type ServerResponse } from "node:http";
import type { AddressInfo } from "node:net";
import { json } from "node:stream/consumers";

export const MODEL = "anthropic/claude-sonnet-5-6";
export const LAST_WORDS = "Done.";

export interface Call {
  tool: string;
  input: Record<string, unknown>;
}

export interface Turn {
  text?: string;
  calls?: Call[];
  /** The text is streamed at once, and the turn ends only when this settles. */
  until?: Promise<unknown>;
  tokens?: { input: number; output: number };
}

export const call = (tool: string, input: Call["input"], text?: string): Turn => ({
  calls: [{ tool, input }],
  ...(text === undefined ? {} : { text }),
});
export const bash = (command: string, text?: string): Turn => call("Bash", { command }, text);

/** For a turn's `until`. */
export function gate(): { opened: Promise<void>; open: () => void } {
  let open = (): void => undefined;
  const opened = new Promise<void>((resolve) => (open = resolve));
  return { opened, open };
}

interface Message {
  role: "user" | "assistant";
  content: string | { type: string; text?: string }[];
}

const textsOf = ({ content }: Message): string[] =>
  typeof content === "string" ? [content] : content.flatMap((block) => block.text ?? []);

export class Model {
  private readonly scripts = new Map<string, Turn[]>();
  private calls = 0;
  private readonly server = createServer((request, response) => {
    this.answer(request, response).catch(() => response.destroy());
  });

  static async start(): Promise<Model> {
    const model = new Model();
    await once(model.server.listen(0, "127.0.0.1"), "listening");
    return model;
  }

  get environment(): Record<string, string> {
    const { port } = this.server.address() as AddressInfo;
    return {
      ANTHROPIC_BASE_URL: `http://127.0.0.1:${port}`,
      ANTHROPIC_API_KEY: "a-key-for-the-stand-in",
      OUTBOARD_COMPUTER_TOOL: "function",
    };
  }

  /** Answers `message` with these turns, one a request, and after them with LAST_WORDS. */
  on(message: string, turns: Turn[]): void {
    this.scripts.set(message, turns);
  }

  stop(): void {
    this.server.close().closeAllConnections();
  }

  /** The place comes from the conversation, so a restart, a fork or a rewind finds its own. */
  private next(messages: Message[]): Turn {
    let played = 0;
    for (const message of [...messages].reverse()) {
      if (message.role === "assistant") {
        played += 1;
        continue;
      }
      const texts = textsOf(message).reverse();
      const script = texts.map((text) => this.scripts.get(text)).find(Boolean);
      if (script) return script[played] ?? { text: LAST_WORDS };
    }
    return { text: LAST_WORDS };
  }

  private async answer(request: IncomingMessage, response: ServerResponse): Promise<void> {
    const { messages, model } = (await json(request)) as { messages: Message[]; model: string };
    const { text, calls = [], until, tokens = { input: 1000, output: 100 } } = this.next(messages);
    const send = (type: string, fields: object = {}) =>
      response.write(`event: ${type}\ndata: ${JSON.stringify({ type, ...fields })}\n\n`);
    let index = 0;
    const block = (content_block: object, delta: object) => {
      send("content_block_start", { index, content_block });
      send("content_block_delta", { index, delta });
      send("content_block_stop", { index: index++ });
    };

    response.writeHead(200, { "content-type": "text/event-stream" });
    const usage = { input_tokens: tokens.input, output_tokens: 0 };
    send("message_start", {
      message: { id: "msg", type: "message", role: "assistant", model, content: [], usage },
    });
    if (text) block({ type: "text", text: "" }, { type: "text_delta", text });
    await until;
    for (const { tool, input } of calls) {
      block(
        { type: "tool_use", id: `toolu_${++this.calls}`, name: tool, input: {} },
        { type: "input_json_delta", partial_json: JSON.stringify(input) },
      );
    }
    send("message_delta", {
      delta: { stop_reason: calls.length > 0 ? "tool_use" : "end_turn" },
      usage: { output_tokens: tokens.output },
    });
    send("message_stop");
    response.end();
  }
}
