/** What the API reports, summed as the charts need it. */

import { compact, dollars, duration } from "../../text/format";

export interface Row {
  /** `2026-12-31`, by the reader's clock. */
  day: string;
  person: string;
  usage: { input: number; cache_read: number; cache_write: number; output: number };
  cost: number;
  sandbox_ms: number;
}

export interface Measure {
  label: string;
  of: (row: Row) => number;
  format: (amount: number) => string;
  /** The axis is marked in round numbers of the largest of these that fits. */
  units: number[];
}

export const MEASURES = {
  tokens: {
    label: "Tokens",
    of: ({ usage }) => usage.input + usage.cache_read + usage.cache_write + usage.output,
    format: compact,
    units: [1],
  },
  cost: { label: "Cost", of: (row) => row.cost, format: dollars, units: [10_000] },
  sandbox: {
    label: "Sandbox time",
    of: (row) => row.sandbox_ms,
    format: (amount) => (amount ? duration(amount).replace(/ 0 \w+$|\.0(?= s)/, "") : "0 s"),
    units: [3_600_000, 60_000, 1000],
  },
} satisfies Record<string, Measure>;

export function total(rows: Row[], measure: Measure): number {
  return rows.reduce((sum, row) => sum + measure.of(row), 0);
}

export function groupBy(rows: Row[], key: (row: Row) => string): Map<string, Row[]> {
  const groups = new Map<string, Row[]>();
  for (const row of rows) {
    const group = groups.get(key(row)) ?? [];
    groups.set(key(row), group);
    group.push(row);
  }
  return groups;
}

/** The distance between an axis's marks, such that `marks` of them reach `most`. */
export function stepFor(most: number, marks: number, { units }: Measure): number {
  const unit = units.find((it) => it <= most / marks) ?? Math.min(...units);
  const least = Math.max(1, most / marks / unit);
  const power = 10 ** Math.floor(Math.log10(least));
  return unit * power * ([1, 2, 3, 5].find((it) => it * power >= least) ?? 10);
}

export interface Period {
  days: string[];
  since: number;
  /** Minutes east of UTC. */
  offset: number;
}

/** So many days, the last of which is today. */
export function lastDays(count: number, now: Date): Period {
  const DAY = 86_400_000;
  const offset = -now.getTimezoneOffset();
  const first = (Math.floor((now.getTime() + offset * 60_000) / DAY) - count + 1) * DAY;
  const days = Array.from({ length: count }, (_, at) =>
    new Date(first + at * DAY).toISOString().slice(0, 10),
  );
  return { days, since: first - offset * 60_000, offset };
}

const DAY_NAME = new Intl.DateTimeFormat(undefined, {
  month: "short",
  day: "numeric",
  timeZone: "UTC",
});

export function dayName(day: string): string {
  return DAY_NAME.format(new Date(day));
}
