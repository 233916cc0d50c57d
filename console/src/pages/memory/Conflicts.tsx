import { GitMerge } from "lucide-react";
import type { ReactNode } from "react";
import { Link } from "wouter";

import { useList } from "../../api/queries";
import { Visible } from "../../text/Visible";
import { type Column, Empty, Loaded, More, Table, Time } from "../../ui";
import { storeLabel, Writer } from "./labels";
import { MEMORY, type Version, versionAddress } from "./model";

const COLUMNS: Column<Version>[] = [
  {
    title: "File",
    kind: "main",
    cell: (it) => (
      <Link to={versionAddress(it.number)} className="row-link">
        <Visible text={`${storeLabel(it.store)} / ${it.path}`} />
      </Link>
    ),
  },
  { title: "Whose write lost", wideOnly: true, cell: (it) => <Writer author={it.author} /> },
  { title: "When", kind: "number", cell: (it) => <Time at={it.author.at} /> },
];

export function Conflicts(): ReactNode {
  const query = { kind: "conflict", open: true, contents: false, limit: 100 };
  const list = useList<Version>(`${MEMORY}/versions`, query);
  return (
    <Loaded query={list}>
      {(conflicts) =>
        conflicts.length === 0 ? (
          <Empty icon={GitMerge} title="No conflict is open">
            When two writers change the same line, the later write waits here for you to choose.
          </Empty>
        ) : (
          <>
            <Table
              label="Conflicts"
              columns={COLUMNS}
              rows={conflicts}
              rowKey={(it) => it.number}
            />
            <More list={list} />
          </>
        )
      }
    </Loaded>
  );
}
