import { type ReactNode, useState } from "react";

import { dayName, groupBy, type Measure, type Row, stepFor, total } from "./figures";

const MARKS = 4;
const LABELS = 5;
/** One for each of the colours in usage.css, but the last. */
const MOST_PEOPLE = 5;

interface Props {
  measure: Measure;
  days: string[];
  rows: Row[];
  /** In the order in which they get a colour. */
  people: string[];
  /** The rows are all this person's. */
  only?: string;
}

export function seriesOf(people: string[], person: string): number {
  return Math.min(people.indexOf(person), MOST_PEOPLE);
}

/** A bar for each day, stacked by person. The page has the same figures in a table. */
export function Chart({ measure, days, rows, people, only }: Props): ReactNode {
  const [pointed, setPointed] = useState<string>();
  const byDay = groupBy(rows, (row) => row.day);
  const series = [...new Set(rows.map((row) => seriesOf(people, row.person)))].sort();
  const amount = (among: Row[], at: number): number =>
    total(
      among.filter((row) => seriesOf(people, row.person) === at),
      measure,
    );
  const most = Math.max(0, ...[...byDay.values()].map((it) => total(it, measure)));
  const step = stepFor(most, MARKS, measure);
  const marks = Math.max(1, Math.ceil(most / step));
  const labelEvery = Math.ceil(days.length / LABELS);
  const read = pointed ? (byDay.get(pointed) ?? []) : rows;

  return (
    <figure className="card stack">
      <figcaption className="row wrap chart-legend">
        <h2 className="grow nowrap">
          {measure.label} {pointed ? `on ${dayName(pointed)}` : "by day"}
        </h2>
        <div className="row wrap chart-legend small">
          {series.map((at) => (
            <span key={at} className="row">
              <span className="swatch" data-series={at} />
              {only ?? (at === MOST_PEOPLE ? "Everyone else" : people[at])}
              <span className="muted">{measure.format(amount(read, at))}</span>
            </span>
          ))}
        </div>
      </figcaption>
      <div
        className="chart"
        role="img"
        aria-label={`${measure.label} by day, at most ${measure.format(most)}. The table by day has the figures.`}
        onPointerLeave={({ pointerType }) => pointerType === "mouse" && setPointed(undefined)}
      >
        {Array.from({ length: marks + 1 }, (_, at) => (
          <div key={at} className="chart-mark" style={{ bottom: `${(100 * at) / marks}%` }}>
            <span>{measure.format(at * step)}</span>
          </div>
        ))}
        {days.map((day, at) => (
          <div
            key={day}
            className="chart-day"
            data-day={day}
            data-pointed={day === pointed || undefined}
            onPointerEnter={() => setPointed(day)}
          >
            {series.map((it) => (
              <div
                key={it}
                data-series={it}
                style={{ height: `${(100 * amount(byDay.get(day) ?? [], it)) / (marks * step)}%` }}
              />
            ))}
            {(days.length - 1 - at) % labelEvery === 0 && <span>{dayName(day)}</span>}
          </div>
        ))}
      </div>
    </figure>
  );
}
