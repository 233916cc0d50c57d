import type { ReactNode } from "react";

export interface Column<T> {
  title: string;
  cell: (row: T) => ReactNode;
  /** `main` takes the spare width and cuts its text short; `actions` hides its title. */
  kind?: "main" | "number" | "actions";
  /** Left out on a phone. */
  wideOnly?: boolean;
}

interface Props<T> {
  label: string;
  columns: Column<T>[];
  rows: T[];
  rowKey: (row: T, at: number) => string | number;
}

/** A link of the class `row-link` makes its whole row a target. */
export function Table<T>({ label, columns, rows, rowKey }: Props<T>): ReactNode {
  const look = ({ kind, wideOnly }: Column<T>): object => ({
    "data-kind": kind,
    className: wideOnly ? "wide-only" : undefined,
  });
  return (
    <div className="table" role="group" aria-label={label} tabIndex={0}>
      <table aria-label={label}>
        <thead>
          <tr>
            {columns.map((column) => (
              <th key={column.title} scope="col" {...look(column)}>
                <span className={column.kind === "actions" ? "unseen" : undefined}>
                  {column.title}
                </span>
              </th>
            ))}
          </tr>
        </thead>
        <tbody>
          {rows.map((row, at) => (
            <tr key={rowKey(row, at)}>
              {columns.map((column) => (
                <td key={column.title} {...look(column)}>
                  {column.cell(row)}
                </td>
              ))}
            </tr>
          ))}
        </tbody>
      </table>
    </div>
  );
}
