import { Keyboard, LogOut, Monitor, Moon, Sun } from "lucide-react";
import { Fragment, type ReactNode, useState } from "react";
import { Link, useLocation } from "wouter";

import { hasRole, useMe } from "../account/me";
import { signOut } from "../account/signIn";
import { Button, toastError, useShortcuts } from "../ui";
import { type Section, sectionsAt } from "./sections";
import { ShortcutHelp } from "./ShortcutHelp";
import { applyTheme, savedTheme } from "./theme";

const THEMES = {
  system: { icon: Monitor, next: "light" },
  light: { icon: Sun, next: "dark" },
  dark: { icon: Moon, next: "system" },
} as const;

interface Props {
  current?: Section;
  onLeave: () => void;
}

export function Navigation({ current, onLeave }: Props): ReactNode {
  const me = useMe();
  const [, navigate] = useLocation();
  const [theme, setTheme] = useState(savedTheme);
  const [helpIsOpen, setHelpIsOpen] = useState(false);
  const sections = sectionsAt(me).filter((section) => hasRole(me, section.role));
  useShortcuts({
    "?": () => setHelpIsOpen(true),
    ...Object.fromEntries(sections.map((it) => [`g ${it.shortcut}`, () => navigate(it.path)])),
  });

  function nextTheme(): void {
    applyTheme(THEMES[theme].next);
    setTheme(THEMES[theme].next);
  }

  return (
    <>
      <nav className="frame-nav" aria-label="Main">
        <div className="frame-links">
          {sections.map((section, at) => (
            <Fragment key={section.path}>
              {at > 0 && section.group !== sections[at - 1]?.group && (
                <div className="frame-group">{section.group}</div>
              )}
              <Link
                to={section.path}
                aria-current={section === current ? "page" : undefined}
                onClick={onLeave}
              >
                <section.icon size={16} aria-hidden />
                <span className="grow">{section.label}</span>
                {section.mark && <section.mark />}
              </Link>
            </Fragment>
          ))}
        </div>
        <div className="frame-account">
          <div className="truncate" title={me.user}>
            <strong>{me.user}</strong>
          </div>
          <div className="muted small truncate">
            {me.mode === "server" ? `${me.role} in ${me.organization}` : "on this machine"}
          </div>
          <div className="row">
            <Button
              kind="quiet"
              icon={THEMES[theme].icon}
              label={`Theme: ${theme}`}
              onClick={nextTheme}
            />
            <Button
              kind="quiet"
              icon={Keyboard}
              label="Keyboard shortcuts"
              onClick={() => setHelpIsOpen(true)}
            />
            {me.mode === "server" && (
              <Button
                kind="quiet"
                icon={LogOut}
                label="Sign out"
                onClick={() => signOut().catch(toastError)}
              />
            )}
          </div>
        </div>
      </nav>
      {/* Beside the menu, which a narrow window hides. */}
      {helpIsOpen && <ShortcutHelp sections={sections} onClose={() => setHelpIsOpen(false)} />}
    </>
  );
}
