/** The console's pages. Navigation, routes and shortcuts all come from this table. */

import {
  BookOpen,
  ChartColumn,
  Inbox,
  KeyRound,
  LockKeyhole,
  type LucideIcon,
  MessagesSquare,
  Scale,
  ScrollText,
  Users,
} from "lucide-react";
import type { ComponentType } from "react";

import type { Me, Role } from "../account/me";
import Approvals from "../pages/approvals";
import { WaitingCount } from "../pages/approvals/WaitingCount";
import Audit from "../pages/audit";
import Keys from "../pages/keys";
import Members from "../pages/members";
import Memory from "../pages/memory";
import Policy from "../pages/policy";
import Secrets from "../pages/secrets";
import Sessions from "../pages/sessions";
import Usage from "../pages/usage";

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
  /** A laptop has no such page. */
  serverOnly?: boolean;
  page: ComponentType;
  /** Beside the label, such as a count. */
  mark?: ComponentType;
}

const SECTIONS: Section[] = [
  {
    path: "/sessions",
    label: "Sessions",
    icon: MessagesSquare,
    group: "Work",
    shortcut: "s",
    role: "viewer",
    page: Sessions,
  },
  {
    path: "/approvals",
    label: "Approvals",
    icon: Inbox,
    group: "Work",
    shortcut: "a",
    role: "viewer",
    page: Approvals,
    mark: WaitingCount,
  },
  {
    path: "/memory",
    label: "Memory and skills",
    icon: BookOpen,
    group: "Work",
    shortcut: "m",
    role: "viewer",
    page: Memory,
  },
  {
    path: "/audit",
    label: "Audit",
    icon: ScrollText,
    group: "Review",
    shortcut: "t",
    role: "viewer",
    page: Audit,
  },
  {
    path: "/usage",
    label: "Usage",
    icon: ChartColumn,
    group: "Review",
    shortcut: "u",
    role: "viewer",
    page: Usage,
  },
  {
    path: "/members",
    label: "Members",
    icon: Users,
    group: "Settings",
    shortcut: "e",
    role: "viewer",
    serverOnly: true,
    page: Members,
  },
  {
    path: "/keys",
    label: "Keys",
    icon: KeyRound,
    group: "Settings",
    shortcut: "k",
    role: "viewer",
    serverOnly: true,
    page: Keys,
  },
  {
    path: "/secrets",
    label: "Secrets",
    icon: LockKeyhole,
    group: "Settings",
    shortcut: "x",
    role: "viewer",
    serverOnly: true,
    page: Secrets,
  },
  {
    path: "/policy",
    label: "Policy",
    icon: Scale,
    group: "Settings",
    shortcut: "p",
    role: "admin",
    serverOnly: true,
    page: Policy,
  },
];

export function sectionsAt({ mode }: Me): Section[] {
  return SECTIONS.filter((section) => mode === "server" || !section.serverOnly);
}
