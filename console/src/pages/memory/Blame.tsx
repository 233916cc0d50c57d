import type { ReactNode } from "react";
import { Link } from "wouter";

import { useGet } from "../../api/queries";
import { Empty, Loaded, Time } from "../../ui";
import { textOf } from "./encoding";
import { Writer } from "./labels";
import { Lines } from "./Lines";
import { type Author, MEMORY, type Version, versionAddress } from "./model";

interface Blamed {
  lines: { version: number; text: string }[];
  authors: { version: number; author: Author }[];
}

export function Blame({ head: { store, path, file } }: { head: Version }): ReactNode {
  const hasLines = !textOf(file).encoding.startsWith("utf-16");
  const blame = useGet<Blamed>(`${MEMORY}/blame`, { store, path }, { enabled: hasLines });
  if (!hasLines) {
    return (
      <Empty title="A UTF-16 file is not traced line by line">
        Its history shows who changed what.
      </Empty>
    );
  }
  return <Loaded query={blame}>{(blamed) => <BlamedLines {...blamed} />}</Loaded>;
}

function BlamedLines({ lines, authors }: Blamed): ReactNode {
  const byVersion = new Map(authors.map((it) => [it.version, it.author]));
  function margin(at: number): ReactNode {
    const version = lines[at]?.version ?? 0;
    const author = byVersion.get(version);
    if (!author || version === lines[at - 1]?.version) return null;
    return (
      <>
        <Link to={versionAddress(version)} className="mono" aria-label={`Version ${version}`}>
          v{version}
        </Link>
        <span className="grow truncate">
          <Writer author={author} />
        </span>
        <span className="muted">
          <Time at={author.at} />
        </span>
      </>
    );
  }
  const texts = lines.map(({ text }, at) => (at === 0 ? text.replace(/^\uFEFF/, "") : text));
  return (
    <div className="panel">
      <Lines lines={texts} margin={margin} />
    </div>
  );
}
