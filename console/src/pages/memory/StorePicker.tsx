import type { ReactNode } from "react";
import { useLocation, useSearchParams } from "wouter";

import { useMe } from "../../account/me";
import { visibleProse } from "../../text/Visible";
import { Badge, draftsNamed, Empty, Loaded, Note } from "../../ui";
import { DRAFTS } from "./FileEditor";
import { PlaceLink, storeLabel } from "./labels";
import { type Place, type Store, storeAddress, storeName, useStores } from "./model";

const KINDS = ["team", "project", "user", "store", "skills"];
const ACCESS = { read_only: "Read-only", review: "Changes need review", read_write: null };

interface Props {
  skills?: boolean;
  /** Is given the chosen store, and the control that chooses. */
  children: (store: Store, picker: ReactNode) => ReactNode;
}

export function StorePicker({ skills = false, children }: Props): ReactNode {
  const [, navigate] = useLocation();
  const [search] = useSearchParams();
  const rank = ({ store }: Store): number => KINDS.indexOf(storeName(store).kind);
  return (
    <Loaded query={useStores()}>
      {(all) => {
        const stores = all
          .filter((it) => (storeName(it.store).kind === "skills") === skills)
          .sort((a, b) => rank(a) - rank(b));
        const chosen =
          stores.find((it) => it.store === search.get("store")) ??
          stores.find((it) => it.files > 0) ??
          stores[0];
        if (!chosen) {
          return (
            <Empty title="There is no store for you to read">
              An admin can turn one on, under <code>memory</code> in the policy.
            </Empty>
          );
        }
        const picker = (
          <>
            {stores.length > 1 && (
              <select
                className="memory-store"
                aria-label="Store"
                value={chosen.store}
                onChange={(event) => navigate(storeAddress(event.target.value))}
              >
                {stores.map(({ store, files }) => (
                  <option key={store} value={store}>
                    {visibleProse(storeLabel(store))} ({files})
                  </option>
                ))}
              </select>
            )}
            {ACCESS[chosen.access] && <Badge>{ACCESS[chosen.access]}</Badge>}
          </>
        );
        return (
          <>
            <Drafts />
            {children(chosen, picker)}
          </>
        );
      }}
    </Loaded>
  );
}

function Drafts(): ReactNode {
  const drafts = draftsNamed<Place>(useMe(), DRAFTS);
  if (drafts.length === 0) return null;
  return (
    <Note>
      <div className="row wrap">
        You have unsaved edits in
        {drafts.map((place) => (
          <PlaceLink key={`${place.store}/${place.path}`} place={place} view="edit" />
        ))}
      </div>
    </Note>
  );
}
