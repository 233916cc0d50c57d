import { parsePatch, type StructuredPatch } from "diff";
import { ChevronDown, ChevronRight } from "lucide-react";
import { type ReactNode, useMemo, useState } from "react";

import { Badge, Note } from "../ui";
import { Hunks, type Layout } from "./DiffView";
import { Rest } from "./Rest";
import { Visible } from "./Visible";

/** How much is drawn before anyone asks: files, those of them that are open, and lines of each. */
const AMOUNTS = {
  brief: { files: 6, open: 3, lines: 30 },
  full: { files: 200, open: 25, lines: 300 },
};

interface Props {
  /** As git writes it. */
  patch: string;
  layout?: Layout;
  amount: keyof typeof AMOUNTS;
}

function filesOf(patch: string): StructuredPatch[] | null {
  try {
    // The parser knows only git's other way to say this.
    return parsePatch(patch.replaceAll("\nGIT binary patch\n", "\nBinary files a and b differ\n"));
  } catch {
    return null;
  }
}

export function PatchView({ patch, layout, amount }: Props): ReactNode {
  const files = useMemo(() => filesOf(patch), [patch]);
  const { open, lines } = AMOUNTS[amount];
  const [most, setMost] = useState(AMOUNTS[amount].files);
  if (!files) return <Note tone="warn">This patch cannot be shown. Download it instead.</Note>;
  return (
    <div className="patch">
      {files.slice(0, most).map((file, at) => (
        <File
          key={`${at} ${pathOf(file)}`}
          file={file}
          layout={layout}
          lines={lines}
          beginsOpen={at < open}
        />
      ))}
      <Rest
        count={files.length - most}
        noun="file"
        onShow={() => setMost(most + AMOUNTS.full.files)}
      />
    </div>
  );
}

function pathOf(file: StructuredPatch): string {
  return ((file.isDelete ? file.oldFileName : file.newFileName) ?? "").slice("a/".length);
}

function remarkOn(file: StructuredPatch): string | undefined {
  if (file.isBinary) return "binary";
  if (file.newMode === "120000") return "symlink";
  if (file.newMode === "100755") return "executable";
  return file.oldMode === "100755" && file.newMode ? "no longer executable" : undefined;
}

interface FileProps {
  file: StructuredPatch;
  layout?: Layout;
  lines: number;
  beginsOpen: boolean;
}

function File({ file, layout, lines, beginsOpen }: FileProps): ReactNode {
  const [isOpen, setIsOpen] = useState(beginsOpen);
  const all = file.hunks.flatMap((hunk) => hunk.lines);
  const count = (sign: string): number => all.filter((line) => line.startsWith(sign)).length;
  const remark = remarkOn(file);
  const Chevron = isOpen && all.length ? ChevronDown : ChevronRight;
  return (
    <div className="panel">
      <button
        type="button"
        className="panel-head"
        aria-expanded={isOpen}
        onClick={() => setIsOpen(!isOpen)}
      >
        <Chevron size={14} className="muted" aria-hidden />
        <span className="mono grow">
          <Visible text={pathOf(file)} />
        </span>
        {remark && <Badge>{remark}</Badge>}
        {file.isCreate && <Badge tone="good">new</Badge>}
        {file.isDelete && <Badge tone="bad">deleted</Badge>}
        <LineCounts added={count("+")} removed={count("-")} />
      </button>
      {isOpen && all.length > 0 && <Hunks hunks={file.hunks} layout={layout} atFirst={lines} />}
    </div>
  );
}

export function LineCounts({ added, removed }: { added: number; removed: number }): ReactNode {
  return (
    <span className="line-counts mono">
      {added > 0 && <span className="ansi-green">+{added}</span>}
      {removed > 0 && <span className="ansi-red">−{removed}</span>}
    </span>
  );
}
