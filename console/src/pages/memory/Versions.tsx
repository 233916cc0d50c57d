import type { ReactNode } from "react";

import type { Query } from "../../api/client";
import { useList } from "../../api/queries";
import { Loaded, More } from "../../ui";
import { MEMORY, type Place, type Version } from "./model";
import { VersionCard } from "./VersionCard";

interface Props {
  query: Query;
  /** They are all of this file, so none needs to name it. */
  place?: Place;
  /** In place of none. */
  children: ReactNode;
}

export function Versions({ query, place, children }: Props): ReactNode {
  const list = useList<Version>(`${MEMORY}/versions`, { ...query, limit: 10 });
  return (
    <Loaded query={list}>
      {(versions) =>
        versions.length === 0 ? (
          children
        ) : (
          <div className="stack">
            {versions.map((it) => (
              <VersionCard key={it.number} version={it} namesFile={it.path !== place?.path} />
            ))}
            <More list={list} />
          </div>
        )
      }
    </Loaded>
  );
}
