/** The three ways to a key: typed, handed over by `outboard ui`, or from an identity provider. */

import { api, request, withQuery } from "../api/client";
import { currentKey, setKey, urlSafeBase64 } from "../api/key";

const PENDING = "outboard.sign-in";
const ISSUED = "outboard.issued-key";
const HOME = "/console/";

interface Pending {
  verifier: string;
  /** The page that was asked for. */
  page: string;
}

/**
 * A fragment reaches no server's log, and is taken out of the address bar at once. It never replaces
 * a key that works: a link could then make someone type into another person's account.
 */
export async function takeKeyFromAddress(): Promise<void> {
  const key = new URLSearchParams(location.hash.slice(1)).get("key");
  if (!key) return;
  history.replaceState(null, "", location.pathname + location.search);
  // If the saved key has ended, this request forgets it.
  if (currentKey()) await api.get("/v1/outboard/about").catch(() => undefined);
  if (!currentKey() && isWellFormed(key)) setKey(key);
}

function isWellFormed(key: string): boolean {
  return /^[!-~]+$/.test(key);
}

export async function signInWithKey(typed: string): Promise<void> {
  const key = typed.trim();
  if (!isWellFormed(key)) throw new Error("a key is one word of ASCII; paste it again");
  await request("GET", "/v1/outboard/about", { key });
  setKey(key);
}

export async function goToProvider(organization: string): Promise<void> {
  if (!isSecureContext) throw new Error("single sign-on needs HTTPS; use a key instead");
  const verifier = urlSafeBase64(crypto.getRandomValues(new Uint8Array(32)));
  const digest = await crypto.subtle.digest("SHA-256", new TextEncoder().encode(verifier));
  const pending: Pending = { verifier, page: location.href };
  sessionStorage.setItem(PENDING, JSON.stringify(pending));
  const challenge = urlSafeBase64(new Uint8Array(digest));
  location.assign(
    withQuery("/v1/outboard/login/begin", { challenge, return_to: HOME, organization }),
  );
}

/** Finishes a sign-in that this tab began. A link that only claims to be one does nothing. */
export async function returnFromProvider(): Promise<void> {
  const answer = new URLSearchParams(location.search);
  const saved = sessionStorage.getItem(PENDING);
  if (!saved || !(answer.has("code") || answer.has("error"))) return;
  const { verifier, page } = JSON.parse(saved) as Pending;
  sessionStorage.removeItem(PENDING);
  history.replaceState(null, "", page);
  const code = answer.get("code");
  if (!code) throw new Error(answer.get("error") ?? "");
  const { key } = await api.post<{ key: string }>("/v1/outboard/login", { code, verifier });
  localStorage.setItem(ISSUED, key);
  setKey(key);
}

/** A key that a sign-in made is revoked. A typed one is only forgotten: it may be in use elsewhere. */
export async function signOut(): Promise<void> {
  try {
    if (localStorage.getItem(ISSUED) === currentKey()) await api.post("/v1/outboard/logout");
  } finally {
    localStorage.removeItem(ISSUED);
    setKey(null);
  }
}
