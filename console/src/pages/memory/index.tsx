import "./memory.css";

import type { ReactNode } from "react";
import { Route, Switch, useLocation, useSearchParams } from "wouter";

import { useList } from "../../api/queries";
import { Badge, Empty, Page, Tabs } from "../../ui";
import { Conflicts } from "./Conflicts";
import { FilePage } from "./FilePage";
import { Files } from "./Files";
import { MEMORY, type Version } from "./model";
import { Skills } from "./Skills";
import { VersionPage } from "./VersionPage";
import { Versions } from "./Versions";

export default function MemoryPages(): ReactNode {
  const [search] = useSearchParams();
  const place = { store: search.get("store") ?? "", path: search.get("path") ?? "" };
  return (
    <Switch>
      <Route path="/memory/file">
        <FilePage key={JSON.stringify(place)} place={place} view={search.get("view")} />
      </Route>
      <Route path="/memory/versions/:number">
        {({ number }) => <VersionPage key={number} number={number} />}
      </Route>
      <Route>
        <Overview />
      </Route>
    </Switch>
  );
}

function Overview(): ReactNode {
  const [address] = useLocation();
  const tab = (to: string, label: ReactNode) => ({ to, label, current: address === to });
  return (
    <Page title="Memory and skills" about="What agents and people keep for later sessions.">
      <Tabs
        label="Memory"
        tabs={[
          tab("/memory", "Files"),
          tab("/memory/skills", "Skills"),
          tab("/memory/proposals", <Open kind="proposal" label="Proposals" />),
          tab("/memory/conflicts", <Open kind="conflict" label="Conflicts" />),
          tab("/memory/history", "History"),
        ]}
      />
      <Switch>
        <Route path="/memory/skills" component={Skills} />
        <Route path="/memory/conflicts" component={Conflicts} />
        <Route path="/memory/proposals">
          <Versions query={{ kind: "proposal", open: true, order: "asc" }}>
            <Empty title="No proposal waits for review">
              A change to a store whose access is <code>review</code> waits here until a person
              accepts it.
            </Empty>
          </Versions>
        </Route>
        <Route path="/memory/history">
          <Versions query={{}}>
            <Empty title="Nothing has been written yet">
              Each change to memory appears here, with the step that made it.
            </Empty>
          </Versions>
        </Route>
        <Route component={Files} />
      </Switch>
    </Page>
  );
}

function Open({ kind, label }: { kind: Version["kind"]; label: string }): ReactNode {
  const query = { kind, open: true, contents: false, limit: 99 };
  const { data = [], hasNextPage } = useList<Version>(`${MEMORY}/versions`, query);
  return (
    <>
      {label}
      {data.length > 0 && (
        <Badge tone="warn">
          {data.length}
          {hasNextPage && "+"}
        </Badge>
      )}
    </>
  );
}
