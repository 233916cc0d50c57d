/** Sessions and their events, as the API gives them. Fields that no page reads are left out. */

export interface EventId {
  session: string;
  seq: number;
}

export interface Call {
  id: string;
  name: string;
  /** A model wrote it, so it can have any shape. */
  input: unknown;
}

export interface Approval {
  id: EventId;
  call: Call;
  cwd: string;
  rule: string;
  reason: string;
  asked_at: number;
}

export type Outcome =
  | { outcome: "done" | "interrupted" }
  | { outcome: "failed"; error: string }
  | { outcome: "budget_spent"; budget: string }
  | { outcome: "waiting"; approval: Approval };

export interface Session {
  /** What routes name it by. A sub-agent has its parent's. */
  id: string;
  log_id: string;
  created_at: number;
  updated_at: number;
  owner: string;
  is_shared: boolean;
  is_running: boolean;
  project: string | null;
  summary: {
    kind: "agent" | "sub_agent" | "exec" | "replay" | "tools";
    parent: string | null;
    root: string;
    title: string;
    model: string;
    steps: number;
    usage: { input: number; cache_read: number; cache_write: number; output: number };
    cost: number;
    outcome: Outcome | null;
  };
}

export interface Head {
  event: EventId;
  session: Session;
}

export interface Denial {
  code: string;
  reason: string;
  rule?: string;
  allowed?: string[];
}

export interface Result {
  content: (
    { type: "text"; text: string } | { type: "image"; media_type: string; base64: string }
  )[];
  is_error: boolean;
  exit_code?: number;
  denial?: Denial;
}

export interface Attachment {
  by: string;
  way: { shell?: object; desktop?: { view_only: boolean }; forward?: { ports: number[] } };
}

type Block = { type: "text" | "thinking"; text: string } | { type: "call" };

export type Body =
  | { type: "created" | "resumed" | "edited" }
  | { type: "forked"; from: string; step: number }
  | { type: "rewound"; step: number }
  | { type: "received"; id: string; by: string }
  | { type: "message" | "notice" | "loss_notice"; text: string }
  | { type: "turn"; blocks: Block[]; stop: "complete" | "truncated" | "refused" }
  | { type: "started"; child?: string; profile?: string }
  | { type: "finished"; result: Result }
  | { type: "approval_asked"; rule: string }
  | {
      type: "approval_answered";
      approval: EventId;
      approved: boolean;
      message: string | null;
      by: string;
    }
  | { type: "host_answered"; host: string; grant: string | null; by: string }
  | { type: "connected"; host: string }
  | { type: "connection_refused"; host: string; denial: Denial }
  | { type: "server_connection"; server: string; host: string; denial: Denial | null }
  | { type: "turned_away"; by: string; denial: Denial }
  | { type: "sandbox"; change: "started"; backend: string }
  | { type: "sandbox"; change: "died"; cause: string }
  | { type: "sandbox"; change: "released" | "saved" | "orphaned" }
  | { type: "attached" | "detached"; attachment: Attachment }
  | { type: "memory"; files?: { store: string; path: string; how: string }[] }
  | { type: "compacted"; summary: string }
  | { type: "redacted"; by: string; reason: string }
  | ({ type: "stopped" } & Outcome);

export interface Entry {
  event: { id: EventId; at: number; tree?: string; body: Body };
  call: Call | null;
  step: number | null;
  /** The id of the script's call, if a script made this one. */
  script: string | null;
}

export interface TimelinePage {
  data: Entry[];
  before: string | null;
  after: string | null;
  head: EventId;
}

export interface ChangedFile {
  path: string;
  change: "added" | "modified" | "deleted";
  added: number;
  removed: number;
}
