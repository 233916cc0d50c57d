/** How each tool's calls are shown. */

import {
  Bot,
  Braces,
  FilePen,
  FileText,
  Globe,
  ListChecks,
  type LucideIcon,
  MousePointerClick,
  Search,
  Sparkles,
  SquareTerminal,
  Wrench,
} from "lucide-react";

import type { Call } from "../types";

interface Tool {
  icon: LucideIcon;
  /** The field of its input that says the most. */
  subject?: string;
  /** Its result matters to the model, and seldom to a reader. */
  isQuiet?: boolean;
}

const TOOLS = new Map<string, Tool>([
  ["Bash", { icon: SquareTerminal, subject: "command" }],
  ["Exec", { icon: SquareTerminal }],
  ["Read", { icon: FileText, subject: "file_path", isQuiet: true }],
  ["Write", { icon: FilePen, subject: "file_path" }],
  ["Edit", { icon: FilePen, subject: "file_path" }],
  ["Glob", { icon: Search, subject: "pattern", isQuiet: true }],
  ["Grep", { icon: Search, subject: "pattern", isQuiet: true }],
  ["WebFetch", { icon: Globe, subject: "url", isQuiet: true }],
  ["Skill", { icon: Sparkles, subject: "skill", isQuiet: true }],
  ["TodoWrite", { icon: ListChecks }],
  ["Agent", { icon: Bot, subject: "description", isQuiet: true }],
  ["code_execution", { icon: Braces, subject: "code" }],
  ["computer", { icon: MousePointerClick, subject: "action" }],
]);

export function toolOf(call: Call): Tool {
  return TOOLS.get(call.name) ?? { icon: Wrench, isQuiet: true };
}

export function fieldsOf({ input }: Call): Record<string, unknown> {
  return typeof input === "object" && input !== null ? { ...input } : { input };
}

export function asText(value: unknown): string {
  return typeof value === "string" ? value : (JSON.stringify(value) ?? "");
}

export interface Todo {
  content: string;
  status: string;
}

export function todosOf(call: Call): Todo[] | undefined {
  const { todos } = fieldsOf(call);
  if (call.name !== "TodoWrite" || !Array.isArray(todos)) return undefined;
  return todos.map((it: Partial<Todo> | null) => ({
    content: asText(it?.content),
    status: asText(it?.status),
  }));
}

/** The call in a line or more. */
export function subjectOf(call: Call): string {
  const [{ subject }, fields, todos] = [toolOf(call), fieldsOf(call), todosOf(call)];
  if (todos)
    return `${todos.filter((it) => it.status === "completed").length} of ${todos.length} done`;
  if (call.name === "computer")
    return [fields.action, fields.coordinate, fields.text].map(asText).filter(Boolean).join(" ");
  if (!subject) return asText(call.input);
  return subject === "file_path"
    ? asText(fields[subject]).replace(/^\/workspace\//, "")
    : asText(fields[subject]);
}
