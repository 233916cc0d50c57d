import { createContext, use } from "react";

export type Role = "viewer" | "member" | "admin";

export interface Me {
  user: string;
  role: Role;
  organization: string;
  /** `laptop` is `outboard ui`, which has one user and no team. */
  mode: "server" | "laptop";
  version: string;
  /** On a laptop: where new sessions work. */
  directory: string | null;
  /** The usual model, and the patterns that the policy allows. */
  model: string | null;
  models: string[];
}

export const MeContext = createContext<Me | null>(null);

export function useMe(): Me {
  const me = use(MeContext);
  if (!me) throw new Error("useMe needs <SignedIn> above it");
  return me;
}

const RANKS: Role[] = ["viewer", "member", "admin"];

export function hasRole(me: Me, least: Role): boolean {
  return RANKS.indexOf(me.role) >= RANKS.indexOf(least);
}

/** Whether to offer a control. The server decides for itself. */
export function useRole(least: Role): boolean {
  return hasRole(useMe(), least);
}
