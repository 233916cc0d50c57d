import { memo, type ReactNode } from "react";

import { Markdown } from "../../../text/Markdown";
import { visibleProse } from "../../../text/Visible";
import { Time } from "../../../ui";
import type { Item } from "./items";
import { RemarkLine, remarkOn } from "./remarks";
import { StepRow } from "./StepRow";

export function Message(props: { by: string; aside: ReactNode; text: string }): ReactNode {
  return (
    <div className="message">
      <div className="row small">
        <strong>{props.by}</strong>
        <span className="muted">{props.aside}</span>
      </div>
      <p>{visibleProse(props.text)}</p>
    </div>
  );
}

function contentOf(item: Item, isChosen: boolean): ReactNode {
  const { at, body } = item.latest.event;
  switch (item.kind) {
    case "step":
      return <StepRow step={item} isChosen={isChosen} />;
    case "message":
      return <Message by={item.by ?? "Task"} aside={<Time at={at} />} text={item.text} />;
    case "text":
      return <Markdown text={item.text} />;
    case "thinking":
      return (
        <details className="thinking">
          <summary>Thinking</summary>
          <p>{visibleProse(item.text)}</p>
        </details>
      );
    case "event": {
      const remark = remarkOn(body, item.replacesSandbox, item.latest.event.at);
      return remark && <RemarkLine {...remark} />;
    }
  }
}

const Row = memo(
  function Row({ item, isChosen }: { item: Item; isChosen: boolean }): ReactNode {
    const content = contentOf(item, isChosen);
    return (
      content && (
        <li
          data-kind={item.kind}
          aria-current={isChosen ? "step" : undefined}
          tabIndex={isChosen ? -1 : undefined}
        >
          {content}
        </li>
      )
    );
  },
  (a, b) =>
    a.isChosen === b.isChosen &&
    a.item.latest === b.item.latest &&
    sizeOf(a.item) === sizeOf(b.item),
);

/** An older page can bring a step's start, and so change it without a later event. */
function sizeOf(item: Item): string {
  return item.kind === "step" ? `${item.startedAt} ${item.notes.length} ${item.calls.length}` : "";
}

interface Props {
  label: string;
  items: Item[];
  chosen?: Item;
}

export function Rows({ label, items, chosen }: Props): ReactNode {
  return (
    <ol className="rows" aria-label={label}>
      {items.map((item) => (
        <Row key={item.key} item={item} isChosen={item === chosen} />
      ))}
    </ol>
  );
}
