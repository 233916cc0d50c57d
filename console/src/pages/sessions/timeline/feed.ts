/** A window on a session's events, which follows the log while it reaches the present. */

import { api, ApiError, type Query } from "../../../api/client";
import { refresh } from "../../../api/queries";
import { type Frame, readStream } from "../../../api/stream";
import type { Entry, TimelinePage } from "../types";

const PAGE = 150;
const RETRY_MILLISECONDS = { first: 250, longest: 4000 };
const POLL_MILLISECONDS = 1500;

/** With neither, the newest page. */
export interface Place {
  step?: number;
  seq?: number;
}

export interface FeedState {
  /** Undefined until the first page is here. */
  entries?: Entry[];
  /** Where the older and the newer page begin, if there is one. */
  before: string | null;
  after: string | null;
  isLoading: boolean;
  isCutOff: boolean;
  error?: unknown;
  /** The answer that the model is writing. */
  draft: string;
  /** News that is in no log: a retry, a warning, or what the sandbox is being given. */
  activity?: string;
  isFrozen?: boolean;
  /** Messages that were sent from here, and that the session has yet to take. */
  queued: { id: string; text: string }[];
}

type News =
  | { type: "asking"; session: string }
  | { type: "text" | "thinking"; session: string; text: string }
  | { type: "retry"; session: string; attempt: number; cause: string }
  | { type: "warning"; session?: undefined; text: string };

function pause(milliseconds: number): Promise<void> {
  return new Promise((resolve) => setTimeout(resolve, milliseconds));
}

function isFinal(error: unknown): boolean {
  return error instanceof ApiError && !error.mayPass;
}

export class Feed {
  state: FeedState = {
    before: null,
    after: null,
    isLoading: false,
    isCutOff: false,
    draft: "",
    queued: [],
  };

  private readonly listeners = new Set<() => void>();
  private loading = new AbortController();
  private following = new AbortController();
  /** The latest of the log's own events that the window has. A new stream goes on after it. */
  private seq = 0;
  /** Whether this stream was open when the model began its present answer. */
  private hasHeardAll = false;

  /** `route` is the session's, with its last slash. `log` is its own id or a sub-agent's. */
  constructor(
    private readonly route: string,
    private readonly log: string,
    private readonly isSubAgent: boolean,
  ) {}

  readonly subscribe = (listener: () => void): (() => void) => {
    this.listeners.add(listener);
    document.addEventListener("visibilitychange", this.follow);
    return () => {
      this.listeners.delete(listener);
      document.removeEventListener("visibilitychange", this.follow);
      this.loading.abort();
      this.following.abort();
    };
  };

  /** Puts the page around a place in the window's stead. */
  open(place: Place = {}): Promise<void> {
    this.following.abort();
    return this.load({ ...place }, (page) => {
      this.reach(page, { entries: page.data, before: page.before });
    });
  }

  older(): Promise<void> {
    return this.load({ before: this.state.before }, ({ data, before }) => {
      this.update({ entries: [...data, ...(this.state.entries ?? [])], before });
    });
  }

  newer(): Promise<void> {
    return this.load({ after: this.state.after }, (page) => {
      this.reach(page, { entries: [...(this.state.entries ?? []), ...page.data] });
    });
  }

  /** A message that was taken at once has no id. */
  expect(id: string, text: string): void {
    if (id) this.update({ queued: [...this.state.queued, { id, text }] });
  }

  private fetch(query: Query, signal: AbortSignal): Promise<TimelinePage> {
    const agent = this.isSubAgent ? this.log : undefined;
    return api.get(`${this.route}timeline`, { ...query, agent, limit: PAGE }, signal);
  }

  private async load(query: Query, take: (page: TimelinePage) => void): Promise<void> {
    this.loading.abort();
    const { signal } = (this.loading = new AbortController());
    this.update({ isLoading: true, error: undefined });
    for (;;) {
      try {
        const page = await this.fetch(query, signal);
        if (signal.aborted) return;
        this.state = { ...this.state, isLoading: false, isCutOff: false };
        return take(page);
      } catch (error) {
        if (signal.aborted) return;
        const isUnreachable = error instanceof ApiError && error.status !== 500 && error.mayPass;
        if (!isUnreachable) return this.update({ isLoading: false, error });
        this.update({ isCutOff: true });
        await pause(POLL_MILLISECONDS);
      }
    }
  }

  private reach(page: TimelinePage, change: Partial<FeedState>): void {
    this.seq = page.head.seq;
    this.update({ ...change, after: page.after });
    this.follow();
  }

  /** A hidden tab lets go of its stream: a browser has only six connections to an HTTP/1 server. */
  private readonly follow = (): void => {
    this.following.abort();
    if (document.hidden || !this.state.entries || this.state.after) return;
    void this.keepUp((this.following = new AbortController()).signal);
  };

  private async keepUp(signal: AbortSignal): Promise<void> {
    let wait = RETRY_MILLISECONDS.first;
    while (!signal.aborted) {
      try {
        if (this.isSubAgent) return await this.poll(signal);
        this.hasHeardAll = false;
        this.update({ draft: "", activity: undefined, isFrozen: undefined });
        await readStream(`${this.route}log/stream`, { after: this.seq }, signal, (frames) => {
          wait = RETRY_MILLISECONDS.first;
          this.take(frames);
        });
      } catch (error) {
        if (!signal.aborted && isFinal(error)) return this.update({ error, isCutOff: false });
      }
      if (signal.aborted) return;
      this.update({ isCutOff: true, draft: "", activity: undefined, isFrozen: undefined });
      await pause(wait);
      wait = Math.min(2 * wait, RETRY_MILLISECONDS.longest);
    }
  }

  /** A sub-agent has no stream that can be resumed. */
  private async poll(signal: AbortSignal): Promise<void> {
    const hasEnded = ({ event: { body } }: Entry): boolean =>
      body.type === "stopped" && body.outcome === "done";
    while (!this.state.entries?.some(hasEnded)) {
      await pause(POLL_MILLISECONDS);
      const { data, before, head } = await this.fetch({}, signal);
      const fresh = data.filter(({ event }) => event.id.seq > this.seq);
      const joins = fresh.length < data.length;
      this.seq = head.seq;
      const change = joins
        ? { entries: [...(this.state.entries ?? []), ...fresh] }
        : { entries: data, before };
      if (fresh.length > 0 || this.state.isCutOff) this.update({ ...change, isCutOff: false });
    }
  }

  private take(frames: Frame[]): void {
    const next = { ...this.state, isCutOff: false };
    const fresh: Entry[] = [];
    for (const { event, data } of frames) {
      if (event === "entry") fresh.push(this.logged(next, JSON.parse(data) as Entry));
      if (event === "news") this.heard(next, JSON.parse(data) as News);
      if (event === "sandbox") {
        const { state, text } = JSON.parse(data) as { state: string; text?: string };
        next.isFrozen = state === "frozen";
        next.activity = text;
      }
    }
    const has = (...types: string[]): boolean =>
      fresh.some((it) => types.includes(it.event.body.type));
    if (has("received", "stopped", "rewound")) void refresh(`${this.route}head`);
    if (has("rewound")) return void this.open();
    if (fresh.length > 0) next.entries = [...(next.entries ?? []), ...fresh];
    this.seq = fresh.at(-1)?.event.id.seq ?? this.seq;
    this.update(next);
  }

  private logged(next: FeedState, entry: Entry): Entry {
    const { type } = entry.event.body;
    if (type === "turn" || type === "stopped" || type === "resumed") next.draft = "";
    if (type === "sandbox") next.isFrozen = false;
    next.activity = undefined;
    return entry;
  }

  private heard(next: FeedState, news: News): void {
    if (news.type === "warning") next.activity = news.text;
    if (news.session !== this.log || news.type === "thinking") return;
    this.hasHeardAll ||= news.type !== "text";
    const before = next.draft || (this.hasHeardAll ? "" : "… ");
    next.draft = news.type === "text" ? before + news.text : "";
    next.activity = news.type === "retry" ? `Asking the model again: ${news.cause}` : undefined;
  }

  private update(change: Partial<FeedState>): void {
    const next = { ...this.state, ...change };
    const isTaken = (id: string): boolean | undefined =>
      next.entries?.some(({ event: { body } }) => body.type === "received" && body.id === id);
    this.state = { ...next, queued: next.queued.filter(({ id }) => !isTaken(id)) };
    for (const listener of this.listeners) listener();
  }
}
