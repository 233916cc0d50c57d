import type { ReactNode } from "react";

import { path } from "../../api/client";
import { useGet } from "../../api/queries";
import { Loaded, Page } from "../../ui";
import { Conflict } from "./Conflict";
import { Trail } from "./labels";
import { isVisible, MEMORY, type Version } from "./model";
import { Readers } from "./Readers";
import { VersionCard } from "./VersionCard";

export function VersionPage({ number }: { number: string }): ReactNode {
  const found = useGet<Version>(MEMORY + path`/versions/${number}`);
  const { data } = found;
  const isConflict = data?.kind === "conflict";
  return (
    <Page
      title={`${isConflict ? "Conflict" : data?.kind === "proposal" ? "Proposal" : "Version"} ${number}`}
      about={data && <Trail store={data.store} path={data.path} />}
    >
      <Loaded query={found}>
        {(version) =>
          isConflict && !version.closed ? (
            <Conflict lost={version} />
          ) : (
            <>
              <VersionCard version={version} />
              {isVisible(version) && (
                <>
                  <h2>Who read it</h2>
                  <Readers version={version.number} />
                </>
              )}
            </>
          )
        }
      </Loaded>
    </Page>
  );
}
