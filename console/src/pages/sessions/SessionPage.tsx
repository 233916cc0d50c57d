import { useQuery } from "@tanstack/react-query";
import { SearchX } from "lucide-react";
import { lazy, type ReactNode, Suspense, useState } from "react";
import { Link } from "wouter";

import { api, ApiError, type Page as List } from "../../api/client";
import { useGet } from "../../api/queries";
import { Empty, Loaded, Loading, Page, Tabs, useTitle } from "../../ui";
import { Changes } from "./files/Changes";
import { Files } from "./files/Files";
import { Forks } from "./Forks";
import { pageOf, route, SESSIONS, titleOf, useRights } from "./session";
import { SessionHeader } from "./SessionHeader";
import { Timeline } from "./timeline/Timeline";
import type { Head, Session } from "./types";

// Their libraries are as large as all the rest. Other pages are not lazy, since React then shows
// nothing for 300 ms, however soon they come.
const Terminal = lazy(() => import("./live/Terminal"));
const Desktop = lazy(() => import("./live/Desktop"));

const POLL_MILLISECONDS = { running: 1000, idle: 4000 };

/** `id` is a session's or a sub-agent's, or the start of one. */
export function SessionPage({ id, tab = "" }: { id: string; tab?: string }): ReactNode {
  const found = useGet<List<Session>>(
    SESSIONS,
    { prefix: id },
    {
      // A sub-agent has no head to ask for.
      refetchInterval: (list) => (list?.data[0]?.summary.parent ? POLL_MILLISECONDS.idle : false),
    },
  );
  return (
    <Loaded query={found}>
      {({ data: [session, another] }) =>
        session && !another ? (
          <Found found={session} tab={tab} />
        ) : (
          <Page title="Session">
            <Empty
              icon={SearchX}
              title={another ? "Several sessions begin with this id" : "There is no such session"}
            >
              {another
                ? "Give more of its digits"
                : "It may be private or deleted. Ask its owner to share it"}
              , or go to <Link to="/sessions">Sessions</Link>.
            </Empty>
          </Page>
        )
      }
    </Loaded>
  );
}

function Found({ found, tab }: { found: Session; tab: string }): ReactNode {
  const head = useGet<Head>(route(found, "head"), undefined, {
    refetchInterval: (head) => POLL_MILLISECONDS[head?.session.is_running ? "running" : "idle"],
  });
  return (
    <Loaded query={head}>
      {(head) => (
        <View head={found.summary.parent ? { ...head, session: found } : head} tab={tab} />
      )}
    </Loaded>
  );
}

/** Any other refusal is for the desktop's tab to explain. */
function useHasDesktop(session: Session): boolean {
  const address = route(session, "desktop");
  const ask = (): Promise<boolean> =>
    api.get(address).then(
      () => true,
      (error: unknown) => {
        if (error instanceof ApiError && !error.mayPass) return error.code !== "no_desktop";
        throw error;
      },
    );
  const { data } = useQuery({
    queryKey: [address],
    queryFn: ask,
    enabled: !session.summary.parent,
  });
  return !session.summary.parent && data === true;
}

function View({ head, tab }: { head: Head; tab: string }): ReactNode {
  const { session } = head;
  const { direct } = useRights(session);
  const hasDesktop = useHasDesktop(session);
  useTitle(titleOf(session));
  const tabs = [
    { name: "", label: "Timeline", isOffered: true },
    { name: "changes", label: "Changes", isOffered: true },
    { name: "files", label: "Files", isOffered: true },
    { name: "forks", label: "Forks", isOffered: !session.summary.parent },
    { name: "terminal", label: "Terminal", isOffered: direct },
    { name: "desktop", label: "Desktop", isOffered: hasDesktop },
  ].filter((it) => it.isOffered);
  const current = tabs.some((it) => it.name === tab) ? tab : "";
  // A shell lives on while another tab is in front.
  const [hasTerminal, setHasTerminal] = useState(false);
  if (current === "terminal" && !hasTerminal) setHasTerminal(true);

  return (
    <div className="session">
      <SessionHeader session={session} />
      <Tabs
        label="Session"
        tabs={tabs.map(({ name, label }) => ({
          label,
          to: pageOf(session, name),
          current: name === current,
        }))}
      />
      {current === "" && <Timeline head={head} />}
      {current === "changes" && <Changes head={head} />}
      {current === "files" && <Files head={head} />}
      {current === "forks" && <Forks head={head} />}
      <Suspense fallback={<Loading />}>
        {current === "desktop" && <Desktop session={session} />}
      </Suspense>
      <Suspense fallback={<Loading />}>
        {hasTerminal && direct && <Terminal session={session} isHidden={current !== "terminal"} />}
      </Suspense>
    </div>
  );
}
