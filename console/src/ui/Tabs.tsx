import type { ReactNode } from "react";
import { Link } from "wouter";

interface Tab {
  label: ReactNode;
  to: string;
  current: boolean;
}

/** Each tab is a link, so each has an address. */
export function Tabs({ label, tabs }: { label: string; tabs: Tab[] }): ReactNode {
  return (
    <nav className="tabs" aria-label={label}>
      {tabs.map((tab) => (
        <Link key={tab.to} to={tab.to} aria-current={tab.current ? "page" : undefined}>
          {tab.label}
        </Link>
      ))}
    </nav>
  );
}

interface SegmentedProps<T extends string> {
  label: string;
  /** The words for each value. */
  options: Record<T, string>;
  value: T;
  onChange: (value: T) => void;
}

export function Segmented<T extends string>(props: SegmentedProps<T>): ReactNode {
  return (
    <div className="segmented" role="group" aria-label={props.label}>
      {(Object.keys(props.options) as T[]).map((value) => (
        <button
          key={value}
          type="button"
          aria-pressed={value === props.value}
          onClick={() => props.onChange(value)}
        >
          {props.options[value]}
        </button>
      ))}
    </div>
  );
}
