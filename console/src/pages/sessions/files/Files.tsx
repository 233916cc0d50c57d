import { useInfiniteQuery } from "@tanstack/react-query";
import { File, FileSearch, FileSymlink, Folder } from "lucide-react";
import { Fragment, type ReactNode } from "react";
import { Link, useLocation, useSearchParams } from "wouter";

import { api, type Page } from "../../../api/client";
import { useVersionedKey } from "../../../api/queries";
import { bytes } from "../../../text/format";
import { Visible } from "../../../text/Visible";
import { Empty, Loaded, More, Segmented } from "../../../ui";
import { agentOf, pageOf, route, wholeNumber } from "../session";
import type { Head } from "../types";
import { FileView } from "./FileView";
import { StepInput } from "./StepInput";

type DirectoryEntry = { name: string } & (
  { type: "file"; size: number } | { type: "symlink"; target: string } | { type: "directory" }
);

const AREAS = { "/workspace": "Workspace", "/mnt/session": "Notes and outputs" };

/** The sandbox's files as they were after a step. */
export function Files({ head: { session, event } }: { head: Head }): ReactNode {
  const [, navigate] = useLocation();
  const [given] = useSearchParams();
  const step = wholeNumber(given.get("step"));
  const path = given.get("path") ?? "/workspace";
  const file = given.get("file");
  const at = (change: object): string => pageOf(session, "files", { step, path, file, ...change });
  const area = path.startsWith("/mnt/session") ? "/mnt/session" : "/workspace";
  const below = path.slice(area.length).split("/").filter(Boolean);

  const [address, place] = [route(session, "files"), { step, path, ...agentOf(session) }];
  const version = `${event.seq} ${session.summary.steps}`;
  const listing = useInfiniteQuery({
    queryKey: useVersionedKey([address, place], version),
    queryFn: ({ pageParam: page, signal }) =>
      api.get<Page<DirectoryEntry>>(address, { ...place, page }, signal),
    initialPageParam: null as string | null,
    getNextPageParam: (last) => last.next_page,
    select: ({ pages }) => pages.flatMap((page) => page.data).sort(directoriesFirst),
    placeholderData: (last, query) =>
      (query?.queryKey[1] as typeof place | undefined)?.path === path ? last : undefined,
    gcTime: 0,
  });

  function item(entry: DirectoryEntry): ReactNode {
    const name = <Visible text={entry.name} />;
    if (entry.type === "symlink") {
      return (
        <div className="muted">
          <FileSymlink size={15} aria-label="Symlink" />
          <span className="grow">
            {name} → <Visible text={entry.target} />
          </span>
        </div>
      );
    }
    const isFile = entry.type === "file";
    const Icon = isFile ? File : Folder;
    const to = at(isFile ? { file: entry.name } : { path: `${path}/${entry.name}`, file: null });
    return (
      <Link to={to} aria-current={(isFile && entry.name === file) || undefined}>
        <Icon size={15} className={isFile ? "muted" : "ansi-cyan"} aria-hidden />
        <span className="grow truncate">{name}</span>
        {isFile && <span className="muted small nowrap">{bytes(entry.size)}</span>}
      </Link>
    );
  }

  return (
    <div className="session-body stack">
      <div className="row wrap">
        <nav className="crumbs toolbar-start mono" aria-label="Directory">
          {[area, ...below].map((name, depth) => (
            <Fragment key={depth}>
              {depth > 0 && <span className="muted"> / </span>}
              <Link to={at({ path: [area, ...below.slice(0, depth)].join("/"), file: null })}>
                <Visible text={name} />
              </Link>
            </Fragment>
          ))}
        </nav>
        <StepInput
          label="After step"
          step={step}
          last={session.summary.steps}
          blank="latest"
          onChange={(step) => navigate(at({ step }), { replace: true })}
        />
        <Segmented
          label="Area"
          options={AREAS}
          value={area}
          onChange={(path) => navigate(at({ path, file: null }))}
        />
      </div>
      <div className="browser" data-has-file={file !== null}>
        <div className="panel">
          <Loaded query={listing}>
            {(entries) => (
              <ul className="listing" aria-label="Files">
                {entries.map((entry, at) => (
                  <li key={at}>{item(entry)}</li>
                ))}
                {entries.length === 0 && <li className="panel-note">This directory is empty.</li>}
              </ul>
            )}
          </Loaded>
          <More list={listing} />
        </div>
        {file === null ? (
          <div className="panel wide-only">
            <Empty icon={FileSearch} title="Choose a file">
              Files are shown as they were after the step. Those that git ignores are not kept.
            </Empty>
          </div>
        ) : (
          <FileView
            key={`${path}/${file}`}
            address={route(session, "files/content")}
            place={{ ...place, path: `${path}/${file}` }}
            name={file}
            version={version}
          />
        )}
      </div>
    </div>
  );
}

function directoriesFirst(a: DirectoryEntry, b: DirectoryEntry): number {
  return Number(b.type === "directory") - Number(a.type === "directory");
}
