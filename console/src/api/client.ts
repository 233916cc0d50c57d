/** Requests to the server's public API. */

import { currentKey, setKey } from "./key";

export type Query = Record<string, string | number | boolean | null | undefined>;

export interface Page<T> {
  data: T[];
  next_page: string | null;
}

export class ApiError extends Error {
  /** 0 if no answer came. */
  readonly status: number;
  readonly code?: string;
  readonly requestId?: string;

  constructor(status: number, message: string, code?: string, requestId?: string) {
    super(message);
    this.status = status;
    this.code = code;
    this.requestId = requestId;
  }

  /** Whether the same request may succeed later. */
  get mayPass(): boolean {
    return this.status === 0 || this.status === 429 || this.status >= 500;
  }
}

interface Options {
  query?: Query;
  body?: unknown;
  signal?: AbortSignal;
  /** In place of the saved one. */
  key?: string;
  /** A write that is sent again with the same one is made once. */
  idempotencyKey?: string;
}

/** A template tag that keeps each value within one segment: path`/v1/outboard/keys/${id}`. */
export function path(parts: TemplateStringsArray, ...values: (string | number)[]): string {
  return String.raw({ raw: parts }, ...values.map(encodeURIComponent));
}

export function withQuery(address: string, query: Query = {}): string {
  const given = Object.entries(query).filter(([, value]) => (value ?? "") !== "");
  const text = new URLSearchParams(given.map(([name, value]) => [name, String(value)])).toString();
  return text ? `${address}?${text}` : address;
}

async function refusal(response: Response): Promise<ApiError> {
  const body = (await response.json().catch(() => null)) as {
    error?: { message?: string; details?: { error_code?: string } };
    request_id?: string;
  } | null;
  const message = body?.error?.message ?? `the server answered with status ${response.status}`;
  return new ApiError(response.status, message, body?.error?.details?.error_code, body?.request_id);
}

/** Gives a successful response, or throws an `ApiError`. A key that has ended signs the tab out. */
export async function request(
  method: string,
  address: string,
  { query, body, signal, idempotencyKey, key = currentKey() ?? undefined }: Options = {},
): Promise<Response> {
  const headers = new Headers();
  if (key) headers.set("authorization", `Bearer ${key}`);
  if (idempotencyKey) headers.set("idempotency-key", idempotencyKey);
  if (body !== undefined) headers.set("content-type", "application/json");
  const sent = { method, headers, signal, body: JSON.stringify(body), cache: "no-store" } as const;
  const response = await fetch(withQuery(address, query), sent).catch((error: unknown) => {
    if (signal?.aborted) throw error;
    throw new ApiError(0, "the server does not answer; check that it is running");
  });
  if (response.ok) return response;
  if (response.status === 401 && key === currentKey()) setKey(null);
  throw await refusal(response);
}

async function json<T>(method: string, address: string, options: Options): Promise<T> {
  return (await (await request(method, address, options)).json()) as T;
}

export const api = {
  get: <T>(address: string, query?: Query, signal?: AbortSignal): Promise<T> =>
    json("GET", address, { query, signal }),
  post: <T>(address: string, body?: unknown, query?: Query): Promise<T> =>
    json("POST", address, { body, query }),
  delete: <T>(address: string, query?: Query): Promise<T> => json("DELETE", address, { query }),
};

/** An answer's bytes, or null, without reading them, if there are more than `most`. */
export async function bytesUpTo(
  most: number,
  address: string,
  query: Query,
  signal: AbortSignal,
): Promise<Uint8Array | null> {
  const response = await request("GET", address, { query, signal });
  if (Number(response.headers.get("content-length")) > most) {
    await response.body?.cancel();
    return null;
  }
  // A proxy may have dropped the length.
  const bytes = new Uint8Array(await response.arrayBuffer());
  return bytes.length > most ? null : bytes;
}

export async function download(address: string, query: Query, name: string): Promise<void> {
  save(await (await request("GET", address, { query })).blob(), name);
}

/** Saves a file. It is typed as plain bytes, so the browser never renders it. */
export function save(bytes: BlobPart, name: string): void {
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([bytes], { type: "application/octet-stream" }));
  link.download = name;
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}
