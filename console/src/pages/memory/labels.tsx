/** How authors, stores and files are named, wherever they appear. */

import type { ReactNode } from "react";
import { Link } from "wouter";

import { Visible } from "../../text/Visible";
import { StepLink } from "../../ui";
import { type Author, fileAddress, type Place, storeAddress, storeName, type View } from "./model";

export function Writer({ author }: { author: Author }): ReactNode {
  return (
    <span className="nowrap">
      {author.person}
      {author.session && (
        <>
          <span className="muted"> in </span>
          <StepLink session={author.session} step={author.step} at={author.at} />
        </>
      )}
    </span>
  );
}

export function storeLabel(store: string): string {
  const { kind, name } = storeName(store);
  const title = kind.charAt(0).toUpperCase() + kind.slice(1);
  return name === "default" ? title : `${title}: ${name}`;
}

export function PlaceLink({ place, view }: { place: Place; view?: View }): ReactNode {
  return (
    <Link to={fileAddress(place, view)}>
      <Visible text={`${storeLabel(place.store)} / ${place.path}`} />
    </Link>
  );
}

/** The way back up from a file, or with `path` from one of its versions. */
export function Trail({ store, path }: { store: string; path?: string }): ReactNode {
  return (
    <>
      <Link to="/memory">Memory</Link> /{" "}
      <Link to={storeAddress(store)}>
        <Visible text={storeLabel(store)} />
      </Link>
      {path && (
        <>
          {" / "}
          <Link to={fileAddress({ store, path })}>
            <Visible text={path} />
          </Link>
        </>
      )}
    </>
  );
}
