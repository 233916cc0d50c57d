/** Folds a window of events into what the timeline draws. The window may begin and end anywhere. */

import type { Body, Call, Entry, EventId, Result } from "../types";

interface Base {
  key: string;
  /** The last event that went into it. While that is the same, so is the item. */
  latest: Entry;
}

export interface Step extends Base {
  kind: "step";
  call: Call;
  /** Null for the check, and for a script's calls. */
  number: number | null;
  isCheck: boolean;
  startedAt?: number;
  result?: Result;
  waits: boolean;
  /** The sub-agent's session. */
  child?: string;
  /** Whether the checkpoint after it may differ from the one before. */
  mayHaveWritten: boolean;
  /** Connections, approvals and writes to memory while it was open. */
  notes: Body[];
  /** A script's. */
  calls: Step[];
}

export type Item =
  | Step
  | (Base & { kind: "message"; text: string; by?: string })
  | (Base & { kind: "text" | "thinking"; text: string })
  | (Base & { kind: "event"; replacesSandbox: boolean });

const NOTES = new Set([
  "approval_answered",
  "connected",
  "connection_refused",
  "server_connection",
  "host_answered",
  "memory",
]);

export function keyOf({ session, seq }: EventId): string {
  return `${session}-${seq}`;
}

class Folder {
  readonly items: Item[] = [];
  /** By their calls' ids. A step joins the items when it finishes, so they are in step order. */
  readonly open = new Map<string, Step>();
  private readonly asked = new Map<string, Step>();
  private sender?: string;
  /** The checkpoint of the last step that made one. */
  private tree?: string;
  private hadSandbox = false;

  add(entry: Entry): void {
    const { id, body, tree } = entry.event;
    const base = { key: keyOf(id), latest: entry };
    if (entry.call) {
      this.addToCall(entry, entry.call);
    } else if (body.type === "received") {
      this.sender = body.by;
    } else if (body.type === "message") {
      this.items.push({ ...base, kind: "message", text: body.text, by: this.sender });
      this.sender = undefined;
    } else if (!this.addAsNote(entry)) {
      if (body.type === "turn") this.addWords(entry, body);
      const starts = body.type === "sandbox" && body.change === "started";
      this.items.push({ ...base, kind: "event", replacesSandbox: starts && this.hadSandbox });
      this.hadSandbox ||= body.type === "sandbox";
    }
    if (entry.step !== null || body.type === "created") this.tree = tree ?? this.tree;
  }

  private addWords(latest: Entry, { blocks }: Body & { type: "turn" }): void {
    blocks.forEach((block, at) => {
      if (block.type === "call" || !block.text.trim()) return;
      this.items.push({
        key: `${keyOf(latest.event.id)}-${at}`,
        latest,
        kind: block.type,
        text: block.text,
      });
    });
  }

  private step(call: Call, latest: Entry, parent?: Step): Step {
    let step = this.open.get(call.id) ?? parent?.calls.findLast((it) => it.call.id === call.id);
    if (!step) {
      step = {
        kind: "step",
        key: call.id,
        latest,
        call,
        number: null,
        isCheck: false,
        waits: false,
        mayHaveWritten: false,
        notes: [],
        calls: [],
      };
      if (parent) parent.calls.push(step);
      else this.open.set(call.id, step);
    }
    step.latest = latest;
    if (!parent) [step.number, step.isCheck] = [latest.step, latest.step === null];
    return step;
  }

  private addToCall(entry: Entry, call: Call): void {
    const { id, at, body, tree } = entry.event;
    // The script's own start may lie before the window.
    const script = entry.script
      ? this.step({ id: entry.script, name: "code_execution", input: {} }, entry)
      : undefined;
    const step = this.step(call, entry, script);
    step.call = call;
    step.waits = body.type === "approval_asked";
    if (tree && tree !== this.tree) (script ?? step).mayHaveWritten = true;
    if (body.type === "approval_asked") this.asked.set(keyOf(id), script ?? step);
    if (body.type === "started") [step.startedAt, step.child] = [at, body.child];
    if (body.type === "finished") {
      step.result = body.result;
      if (this.open.delete(call.id)) this.items.push(step);
    }
  }

  private addAsNote(entry: Entry): boolean {
    const { body } = entry.event;
    if (!NOTES.has(body.type)) return false;
    const isAnswer = body.type === "approval_answered";
    const step = isAnswer ? this.asked.get(keyOf(body.approval)) : [...this.open.values()].at(-1);
    if (!step) return false;
    step.notes.push(body);
    step.latest = entry;
    if (isAnswer) for (const it of [step, ...step.calls]) it.waits = false;
    return true;
  }
}

export function itemsOf(entries: Entry[]): Item[] {
  const folder = new Folder();
  for (const entry of entries) folder.add(entry);
  return [...folder.items, ...folder.open.values()];
}
