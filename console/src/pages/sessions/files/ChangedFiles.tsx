import { keepPreviousData, useQuery } from "@tanstack/react-query";
import type { ReactNode } from "react";

import { api, type Query } from "../../../api/client";
import { useVersionedKey } from "../../../api/queries";
import { plural } from "../../../text/format";
import { LineCounts } from "../../../text/PatchView";
import { Visible, visibleProse } from "../../../text/Visible";
import { ErrorNote } from "../../../ui";
import { route } from "../session";
import type { ChangedFile, Session } from "../types";

interface Props {
  session: Session;
  span: Query;
  /** It changes when the list may have. */
  version: string;
  most: number;
}

export function ChangedFiles({ session, span, version, most }: Props): ReactNode {
  const address = route(session, "changes");
  const { data, error } = useQuery({
    queryKey: useVersionedKey([address, span], version),
    queryFn: ({ signal }) => api.get<{ files: ChangedFile[] }>(address, span, signal),
    placeholderData: keepPreviousData,
    gcTime: 0,
  });
  if (!data) return <ErrorNote error={error} />;
  if (data.files.length === 0) return <p className="muted">None yet.</p>;
  return (
    <ul className="changed-files" aria-label="Changed files">
      {data.files.slice(0, most).map((file, at) => (
        <li key={at} className="row" data-change={file.change}>
          <span
            className="mono grow truncate"
            title={`${visibleProse(file.path)} (${file.change})`}
          >
            <Visible text={file.path} />
          </span>
          <LineCounts added={file.added} removed={file.removed} />
        </li>
      ))}
      {data.files.length > most && (
        <li className="muted">and {plural(data.files.length - most, "other")}</li>
      )}
    </ul>
  );
}
