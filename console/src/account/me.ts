import { createContext, use } from "react";

export type Role = "viewer" | "member" | "admin";

export interface Me {
  /** The user's name. */
  id: string;
  role: Role;
  organization: string;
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
