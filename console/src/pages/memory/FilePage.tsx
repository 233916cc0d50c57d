import { Download, FileX, Pencil, Trash2 } from "lucide-react";
import { type ReactNode, useState } from "react";
import { useLocation } from "wouter";

import { save } from "../../api/client";
import { Markdown } from "../../text/Markdown";
import { asTyped } from "../../text/typing";
import { visibleProse } from "../../text/Visible";
import { Button, Empty, FormDialog, Loaded, Note, Page, Tabs, useShortcuts } from "../../ui";
import { Blame } from "./Blame";
import { bytesOf, textOf } from "./encoding";
import { FileEditor, useAfterWrite } from "./FileEditor";
import { Trail } from "./labels";
import { Lines } from "./Lines";
import {
  type File,
  fileAddress,
  type Place,
  useAccess,
  useAmend,
  useHead,
  type Version,
  type View,
} from "./model";
import { Readers } from "./Readers";
import { splitFrontmatter } from "./skill";
import { VersionLine } from "./VersionCard";
import { Versions } from "./Versions";

export function FilePage({ place, view }: { place: Place; view: string | null }): ReactNode {
  const [, navigate] = useLocation();
  const head = useHead(place);
  const version = head.data?.version ?? null;
  const file = version?.file ?? null;
  const mayWrite = useAccess(place.store) !== "read_only";
  const mayEdit = mayWrite && textOf(file).encoding !== "unknown";
  const isEditing = mayWrite && view === "edit";
  const edit = (): void => navigate(fileAddress(place, "edit"));
  useShortcuts({ e: mayEdit ? edit : undefined });

  const actions = head.data && !isEditing && (
    <>
      {file && (
        <Button
          icon={Download}
          label="Download"
          onClick={() => save(bytesOf(file), place.path.replace(/^.*\//, ""))}
        />
      )}
      {mayWrite && version?.file && <Delete version={version} />}
      {mayEdit && (
        <Button kind="primary" icon={Pencil} onClick={edit}>
          {file ? "Edit" : "Create"}
        </Button>
      )}
    </>
  );
  return (
    <Page title={visibleProse(place.path)} about={<Trail store={place.store} />} actions={actions}>
      <Loaded query={head}>
        {() =>
          isEditing ? (
            <FileEditor place={place} head={version} />
          ) : (
            <Views place={place} head={version} view={view} />
          )
        }
      </Loaded>
    </Page>
  );
}

interface ViewsProps {
  place: Place;
  head: Version | null;
  view: string | null;
}

function Views({ place, head, view }: ViewsProps): ReactNode {
  const tab = (label: string, to?: View) => ({
    label,
    to: fileAddress(place, to),
    current: (view === "edit" ? null : view) === (to ?? null),
  });
  const preview = /\.md$/i.test(place.path) ? [tab("Preview", "preview")] : [];
  const history = [tab("Blame", "blame"), tab("History", "history"), tab("Readers", "readers")];
  const absent = (
    <Empty icon={FileX} title={head ? "This file was deleted" : "There is no such file"}>
      {head ? "Revert the deletion in its history to get it back." : "Check the path."}
    </Empty>
  );
  return (
    <>
      <Tabs label="File" tabs={[tab("Text"), ...preview, ...history]} />
      {view === "history" ? (
        <Versions query={{ ...place }} place={place}>
          {absent}
        </Versions>
      ) : !head?.file ? (
        absent
      ) : view === "readers" ? (
        <Readers version={head.number} />
      ) : view === "blame" ? (
        <Blame head={head} />
      ) : (
        <Content head={head} file={head.file} rendered={view === "preview"} />
      )}
    </>
  );
}

function Content(props: { head: Version; file: File; rendered: boolean }): ReactNode {
  const { text, encoding } = textOf(props.file);
  const typed = asTyped(text);
  const { front, body } = splitFrontmatter(typed);
  return (
    <>
      {encoding === "unknown" && (
        <Note>
          This file is neither UTF-8 nor UTF-16, so some letters may look wrong, and it cannot be
          edited here. Download it, and write it back with <code>outboard memory put</code>.
        </Note>
      )}
      <div className="panel">
        <div className="panel-head version-head">
          <VersionLine version={props.head} />
        </div>
        {props.rendered ? (
          <div className="memory-preview stack">
            {front && <pre className="code">{visibleProse(front)}</pre>}
            <Markdown text={body} />
          </div>
        ) : (
          <Lines lines={typed ? typed.replace(/\n$/, "").split("\n") : []} />
        )}
      </div>
    </>
  );
}

function Delete({ version }: { version: Version }): ReactNode {
  // The version that was in view when it was asked for, so that a later edit is not deleted unseen.
  const [base, setBase] = useState<number>();
  const afterWrite = useAfterWrite(version);
  const { store, path } = version;
  const remove = useAmend(async (apply, base: number) => {
    afterWrite(await apply({ type: "write", store, path, base, file: null }));
    setBase(undefined);
  });
  return (
    <>
      <Button icon={Trash2} label="Delete" onClick={() => setBase(version.number)} />
      {base !== undefined && (
        <FormDialog
          title="Delete this file?"
          action="Delete"
          danger
          change={remove}
          onSubmit={() => remove.mutate(base)}
          onClose={() => setBase(undefined)}
        >
          <p>Sessions will no longer see it. Its history stays, so this can be reverted.</p>
        </FormDialog>
      )}
    </>
  );
}
