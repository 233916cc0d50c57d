import "./frame.css";

import { Compass, Lock, Menu, X } from "lucide-react";
import { type ReactNode, useState } from "react";
import { Link, Redirect, useLocation } from "wouter";

import { hasRole, useMe } from "../account/me";
import { Boundary, Button, Empty, Failed, Page } from "../ui";
import { Logo } from "./Logo";
import { Navigation } from "./Navigation";
import { sectionsAt } from "./sections";

export function Frame(): ReactNode {
  const me = useMe();
  const [address] = useLocation();
  const [menuIsOpen, setMenuIsOpen] = useState(false);
  const section = sectionsAt(me).find(({ path }) => `${address}/`.startsWith(`${path}/`));
  if (address === "/") return <Redirect to="/sessions" replace />;

  return (
    <div className="frame" data-menu={menuIsOpen ? "open" : "closed"}>
      <a className="skip" href="#content">
        Skip to content
      </a>
      <header className="frame-top">
        <Link to="/sessions" onClick={() => setMenuIsOpen(false)}>
          <Logo />
        </Link>
        <Button
          kind="quiet"
          icon={menuIsOpen ? X : Menu}
          label="Menu"
          aria-expanded={menuIsOpen}
          onClick={() => setMenuIsOpen(!menuIsOpen)}
        />
      </header>
      <Navigation current={section} onLeave={() => setMenuIsOpen(false)} />
      <main id="content" tabIndex={-1}>
        <Boundary
          key={section?.path}
          instead={(error) => <Failed error={error} retry={() => location.reload()} />}
        >
          {!section ? (
            <Page title="Not found">
              <Empty icon={Compass} title="There is no page at this address">
                Check the link, or go to <Link to="/sessions">Sessions</Link>.
              </Empty>
            </Page>
          ) : hasRole(me, section.role) ? (
            <section.page />
          ) : (
            <Page title={section.label}>
              <Empty icon={Lock} title={`This page is for ${section.role}s`}>
                You are a {me.role}. Ask an admin if you need it.
              </Empty>
            </Page>
          )}
        </Boundary>
      </main>
    </div>
  );
}
