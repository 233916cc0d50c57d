import { Eye } from "lucide-react";
import type { ReactNode } from "react";

import { useGet } from "../../api/queries";
import { type Column, Empty, Loaded, StepLink, Table, Time } from "../../ui";
import { MEMORY } from "./model";

interface Reader {
  person: string;
  session: string;
  step: number;
  at: number;
  whole_store_at: number | null;
}

function how({ step, whole_store_at }: Reader): string {
  if (whole_store_at !== null) return "Had the store at hand";
  return step === 0 ? "Opened with the file" : "Was given the file";
}

const COLUMNS: Column<Reader>[] = [
  {
    title: "Step",
    cell: (it) => <StepLink session={it.session} step={it.step || null} at={it.at} />,
  },
  { title: "Person", cell: (it) => <span className="nowrap">{it.person}</span> },
  { title: "How", kind: "main", cell: how },
  { title: "When", kind: "number", wideOnly: true, cell: (it) => <Time at={it.at} /> },
];

export function Readers({ version }: { version: number }): ReactNode {
  return (
    <Loaded query={useGet<{ readers: Reader[] }>(`${MEMORY}/versions/${version}/readers`)}>
      {({ readers }) =>
        readers.length === 0 ? (
          <Empty icon={Eye} title={`No session that you can see was given version ${version}`}>
            Each version in the file&rsquo;s history has readers of its own.
          </Empty>
        ) : (
          <>
            <p className="muted">
              These sessions may have acted on version {version}. One that had the store at hand ran
              a command or a search that could read it.
            </p>
            <Table label="Readers" columns={COLUMNS} rows={readers} rowKey={(_, at) => at} />
          </>
        )
      }
    </Loaded>
  );
}
