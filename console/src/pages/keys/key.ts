export const KEYS = "/v1/outboard/keys";

export interface Key {
  id: string;
  name: string;
  user: string;
  scopes: string[];
  created_at: string;
  expires_at: string | null;
  /** When it was revoked. */
  archived_at: string | null;
}
