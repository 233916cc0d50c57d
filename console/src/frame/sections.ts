/** The console's pages. Navigation, routes and shortcuts all come from this table. */

import { type LucideIcon, MessagesSquare } from "lucide-react";
import { type ComponentType, lazy } from "react";

import type { Role } from "../account/me";

export interface Section {
  /** It also gets every address below this one. */
  path: string;
  label: string;
  icon: LucideIcon;
  group: "Work" | "Review" | "Settings";
  /** Pressed after `g`. */
  shortcut: string;
  /** The least role to which it is offered. */
  role: Role;
  page: ComponentType;
  /** Beside the label, such as a count. */
  mark?: ComponentType;
}

export const SECTIONS: Section[] = [
  {
    path: "/sessions",
    label: "Sessions",
    icon: MessagesSquare,
    group: "Work",
    shortcut: "s",
    role: "viewer",
    page: lazy(() => import("../pages/sessions")),
  },
];
