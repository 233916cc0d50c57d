import { api, type Query, withQuery } from "./client";
import { currentKey, urlSafeBase64 } from "./key";

/** A browser cannot read why a WebSocket was refused, so a plain request asks first. */
export async function openSocket(
  address: string,
  query: Query,
  signal: AbortSignal,
): Promise<WebSocket> {
  await api.get(address, query, signal);
  signal.throwIfAborted();
  // The list of protocols is the only header that a page can set, and keeps the key out of the URL.
  const key = urlSafeBase64(new TextEncoder().encode(currentKey() ?? ""));
  const url = location.origin.replace(/^http/, "ws") + withQuery(address, query);
  const socket = new WebSocket(url, ["outboard", `outboard.key.${key}`]);
  socket.binaryType = "arraybuffer";
  signal.addEventListener("abort", () => socket.close());
  return socket;
}
