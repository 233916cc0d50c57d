import { type ReactNode, useState } from "react";
import { useLocation } from "wouter";

import { api } from "../../api/client";
import { Button, ErrorNote, Loaded, toast } from "../../ui";
import { textOf } from "./encoding";
import { FileDiff } from "./FileDiff";
import { FileEditor, useAfterWrite } from "./FileEditor";
import {
  type Apply,
  isVisible,
  MEMORY,
  useAccess,
  useAmend,
  useFileAt,
  useHead,
  type Version,
} from "./model";
import { VersionLine } from "./VersionCard";

/** An open conflict: the file as it is, beside the write that could not be merged into it. */
export function Conflict({ lost }: { lost: Version }): ReactNode {
  const base = useFileAt(lost.base);
  return (
    <Loaded query={useHead(lost)}>
      {({ version: head }) => (
        <>
          <div className="panel">
            <div className="diff-pair">
              <Side title="In the file now" version={head} />
              <Side title="The write that lost" version={lost} />
            </div>
            <FileDiff before={head?.file ?? null} after={lost.file} layout="split" />
          </div>
          <details>
            <summary className="muted">What the write that lost meant to change</summary>
            <div className="panel conflict-intent">
              <Loaded query={base}>{(file) => <FileDiff before={file} after={lost.file} />}</Loaded>
            </div>
          </details>
          <Resolution lost={lost} head={head} />
        </>
      )}
    </Loaded>
  );
}

function Side({ title, version }: { title: string; version: Version | null }): ReactNode {
  return (
    <section className="conflict-side">
      <h2>{title}</h2>
      <div className="version-head">{version && <VersionLine version={version} />}</div>
    </section>
  );
}

function Resolution({ lost, head }: { lost: Version; head: Version | null }): ReactNode {
  const { store, path, number } = lost;
  const [, navigate] = useLocation();
  const [isMerging, setIsMerging] = useState(false);
  const access = useAccess(store);
  const afterWrite = useAfterWrite(lost);

  async function close(apply: Apply): Promise<void> {
    // A write by the one who lost may have closed it already.
    const { closed } = await api.get<Version>(`${MEMORY}/versions/${number}`);
    if (!closed) await apply({ type: "resolve", version: number });
  }
  const choose = useAmend(async (apply, side: "head" | "lost") => {
    if (side === "lost") {
      // Based on the version in view, so that a later one is not overwritten unseen.
      const base = head?.number ?? null;
      const stored = await apply({ type: "write", store, path, base, file: lost.file });
      if (stored && !isVisible(stored)) return afterWrite(stored);
    }
    await close(apply);
    toast("Resolved.");
    navigate("/memory/conflicts");
  });

  if (access === "read_only") return null;
  if (isMerging) {
    return (
      <>
        <h2>The file as it should be</h2>
        <FileEditor place={lost} head={head} onSaved={close} onCancel={() => setIsMerging(false)} />
      </>
    );
  }
  return (
    <>
      <ErrorNote error={choose.error} />
      <div className="row wrap conflict-choices">
        <Button disabled={choose.isPending} onClick={() => choose.mutate("head")}>
          Keep the file as it is
        </Button>
        <Button disabled={choose.isPending} onClick={() => choose.mutate("lost")}>
          {access === "review" ? "Propose" : "Replace it with"} the write that lost
        </Button>
        {textOf(head?.file ?? null).encoding !== "unknown" && (
          <Button kind="primary" disabled={choose.isPending} onClick={() => setIsMerging(true)}>
            Merge by hand
          </Button>
        )}
      </div>
    </>
  );
}
