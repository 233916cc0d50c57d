import { Download } from "lucide-react";
import { type ReactNode, useState, useSyncExternalStore } from "react";

import { download, type Query } from "../../../api/client";
import { useChange } from "../../../api/queries";
import { type Layout, LayoutSwitch } from "../../../text/DiffView";
import { PatchView } from "../../../text/PatchView";
import { Button, Loaded, Note, toastError } from "../../../ui";
import { agentOf, route } from "../session";
import type { Session } from "../types";
import { ChangedFiles } from "./ChangedFiles";
import { usePatch } from "./patch";

const NARROW = matchMedia("(max-width: 760px)");

function onWidthChange(listener: () => void): () => void {
  NARROW.addEventListener("change", listener);
  return () => NARROW.removeEventListener("change", listener);
}

interface Props {
  session: Session;
  span: Query;
  /** It changes when the patch may have. */
  version: string;
  layout: Layout;
  /** Of the download. */
  name: string;
  /** For when nothing differs. */
  same: ReactNode;
  /** Beside the controls. */
  children: ReactNode;
}

/** The difference between two checkpoints, to read or to download. */
export function Comparison(props: Props): ReactNode {
  const { session, version, name, same, children } = props;
  const isNarrow = useSyncExternalStore(onWidthChange, () => NARROW.matches);
  const [wanted, setLayout] = useState(props.layout);
  const layout = isNarrow ? "unified" : wanted;
  const [address, span] = [route(session, "patch"), { ...props.span, ...agentOf(session) }];
  const patch = usePatch(address, span, version);
  const save = useChange(() => download(address, span, `${name}.patch`));
  return (
    <>
      <div className="row wrap">
        <div className="row toolbar-start">{children}</div>
        {!isNarrow && <LayoutSwitch value={layout} onChange={setLayout} />}
        <Button
          icon={Download}
          busy={save.isPending}
          disabled={patch.data === ""}
          onClick={() => save.mutate(undefined, { onError: toastError })}
        >
          Download patch
        </Button>
      </div>
      <Loaded query={patch}>
        {(text) =>
          text === null ? (
            <>
              <Note>
                These changes are too large to show line by line. Download the patch to read them.
              </Note>
              <ChangedFiles session={session} span={span} version={version} most={500} />
            </>
          ) : text ? (
            <PatchView patch={text} layout={layout} amount="full" />
          ) : (
            same
          )
        }
      </Loaded>
    </>
  );
}
