import { FileText } from "lucide-react";
import { type ReactNode, useRef, useState } from "react";
import { Link } from "wouter";

import { useList } from "../../api/queries";
import { bytes } from "../../text/format";
import { Visible } from "../../text/Visible";
import { type Column, Empty, Loaded, More, Table, Time, useShortcuts } from "../../ui";
import { Writer } from "./labels";
import { fileAddress, MEMORY, type Store, type Version } from "./model";
import { NewFile } from "./NewFile";
import { StorePicker } from "./StorePicker";

const COLUMNS: Column<Version>[] = [
  {
    title: "File",
    kind: "main",
    cell: (it) => (
      <Link to={fileAddress(it)} className="row-link">
        <Visible text={it.path} />
      </Link>
    ),
  },
  { title: "Last written by", wideOnly: true, cell: (it) => <Writer author={it.author} /> },
  { title: "Size", kind: "number", wideOnly: true, cell: (it) => bytes(it.bytes ?? 0) },
  { title: "Changed", kind: "number", cell: (it) => <Time at={it.author.at} /> },
];

export function Files(): ReactNode {
  return <StorePicker>{(store, picker) => <Listing store={store} picker={picker} />}</StorePicker>;
}

function Listing({ store, picker }: { store: Store; picker: ReactNode }): ReactNode {
  const query = { store: store.store, contents: false, limit: 500 };
  const list = useList<Version>(`${MEMORY}/files`, query);
  const [filter, setFilter] = useState("");
  const field = useRef<HTMLInputElement>(null);
  useShortcuts({ "/": () => field.current?.focus() });
  const matches = (it: Version): boolean => it.path.toLowerCase().includes(filter.toLowerCase());

  return (
    <>
      <div className="row wrap">
        {picker}
        <input
          ref={field}
          type="search"
          className="memory-filter"
          aria-label="Filter by path"
          placeholder="Filter by path"
          value={filter}
          onChange={(event) => setFilter(event.target.value)}
        />
        <NewFile what="file" store={store} />
      </div>
      <Loaded query={list}>
        {(files) =>
          files.length === 0 ? (
            <Empty icon={FileText} title="This store has no files">
              Agents write here as they work. Each session opens with the start of{" "}
              <code>MEMORY.md</code>, so that is the file to begin with.
            </Empty>
          ) : files.some(matches) ? (
            <Table
              label="Files"
              columns={COLUMNS}
              rows={files.filter(matches)}
              rowKey={(it) => it.path}
            />
          ) : (
            <Empty icon={FileText} title="No path matches">
              Shorten the filter{list.hasNextPage && ", or show more files"}.
            </Empty>
          )
        }
      </Loaded>
      <More list={list} />
    </>
  );
}
