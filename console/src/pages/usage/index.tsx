import "./usage.css";

import { useQuery } from "@tanstack/react-query";
import { ChartColumn } from "lucide-react";
import { type ReactNode, useState } from "react";
import { Link } from "wouter";

import { useRole } from "../../account/me";
import { api } from "../../api/client";
import { type Column, Empty, Loaded, Note, Page, Segmented, Table } from "../../ui";
import { Chart, seriesOf } from "./Chart";
import { dayName, groupBy, lastDays, MEASURES, type Row, total } from "./figures";

const USAGE = "/v1/outboard/usage";
const PERIODS = { 7: "7 days", 30: "30 days", 90: "90 days" };

type Group = [name: string, rows: Row[]];

const FIGURES = Object.values(MEASURES).map((measure): Column<Group> => ({
  title: measure.label,
  kind: "number",
  cell: ([, rows]) => measure.format(total(rows, measure)),
}));

export default function UsagePage(): ReactNode {
  const isAdmin = useRole("admin");
  const [length, setLength] = useState("30");
  const [now] = useState(() => new Date());
  const { days, since, offset } = lastDays(Number(length), now);
  const query = { since, utc_offset: offset };
  const usage = useQuery({
    queryKey: [USAGE, query],
    queryFn: ({ signal }) => api.get<{ data: Row[]; complete: boolean }>(USAGE, query, signal),
    refetchInterval: ({ state }) => state.data?.complete === false && 1000,
  });
  return (
    <Page
      title="Usage"
      about={`Tokens, cost and sandbox time${isAdmin ? ", by person and day" : " of your sessions"}.`}
      actions={
        <Segmented<string> label="Period" options={PERIODS} value={length} onChange={setLength} />
      }
    >
      {usage.data?.complete === false && <Note>Still counting. These figures will grow.</Note>}
      <Loaded query={usage}>
        {({ data, complete }) =>
          data.length > 0 ? (
            <Report rows={data.filter((row) => days.includes(row.day))} days={days} />
          ) : (
            complete && (
              <Empty icon={ChartColumn} title={`Nothing was used in the last ${length} days`}>
                Choose a longer period, or start a <Link to="/sessions">session</Link>.
              </Empty>
            )
          )
        }
      </Loaded>
    </Page>
  );
}

function Report({ rows: all, days }: { rows: Row[]; days: string[] }): ReactNode {
  const [chosen, setChosen] = useState<keyof typeof MEASURES>("tokens");
  const [person, setPerson] = useState<string>();
  // By tokens, whatever is charted, so that each keeps their colour.
  const byPerson = [...groupBy(all, (row) => row.person)].sort(
    ([, a], [, b]) => total(b, MEASURES.tokens) - total(a, MEASURES.tokens),
  );
  const people = byPerson.map(([name]) => name);
  const only = people.find((name) => name === person);
  const rows = all.filter((row) => !only || row.person === only);

  const personColumn: Column<Group> = {
    title: "Person",
    kind: "main",
    cell: ([name]) => (
      <button
        type="button"
        className="usage-person"
        title="Chart only this person"
        aria-pressed={name === only}
        onClick={() => setPerson(name === only ? undefined : name)}
      >
        <span className="swatch" data-series={seriesOf(people, name)} />
        {name}
      </button>
    ),
  };
  const dayColumns: Column<Group>[] = [
    { title: "Day", cell: ([day]) => <span className="nowrap">{dayName(day)}</span> },
    { title: "Person", kind: "main", cell: ([, [row]]) => row?.person },
  ];
  const byDay = rows.toSorted((a, b) => b.day.localeCompare(a.day));

  return (
    <>
      <div className="usage-totals" role="group" aria-label="What to chart">
        {Object.entries(MEASURES).map(([name, measure]) => (
          <button
            key={name}
            type="button"
            className="card"
            aria-pressed={name === chosen}
            onClick={() => setChosen(name as typeof chosen)}
          >
            <span className="muted small">{measure.label}</span>{" "}
            <strong>{measure.format(total(rows, measure))}</strong>
          </button>
        ))}
      </div>
      {chosen === "cost" && total(all, MEASURES.cost) === 0 && (
        <Note>
          Cost is counted once the policy has <code>prices</code> for the model.
        </Note>
      )}
      <Chart measure={MEASURES[chosen]} days={days} rows={rows} people={people} only={only} />
      <div className="stack usage-tables">
        <Table
          label="Usage by person"
          columns={[personColumn, ...FIGURES]}
          rows={byPerson}
          rowKey={([name]) => name}
        />
        <details className="usage-days">
          <summary className="muted">Table by day</summary>
          <Table
            label="Usage by day"
            columns={[...dayColumns, ...FIGURES]}
            rows={byDay.map((row): Group => [row.day, [row]])}
            rowKey={(_, at) => at}
          />
        </details>
      </div>
    </>
  );
}
