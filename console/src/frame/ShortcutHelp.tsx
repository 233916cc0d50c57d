import type { ReactNode } from "react";

import { Dialog } from "../ui";
import type { Section } from "./sections";

type Shortcut = [keys: string, does: string];

const IN_SESSIONS: Shortcut[] = [
  ["/", "Search sessions"],
  ["n", "New session"],
  ["j", "Next step"],
  ["k", "Previous step"],
  ["o", "Open or close the step"],
  ["b", "Browse files at the step"],
  ["f", "Fork from the step"],
  ["r", "Rewind to the step"],
  ["m", "Write a message"],
];

const ELSEWHERE: Shortcut[] = [
  ["j", "Next approval"],
  ["k", "Previous approval"],
  ["/", "Filter files or the audit"],
  ["e", "Edit the memory file"],
  ["Ctrl Enter", "Save, or dry run"],
];

export function ShortcutHelp(props: { sections: Section[]; onClose: () => void }): ReactNode {
  const going = props.sections.map((it): Shortcut => [`g ${it.shortcut}`, it.label]);
  return (
    <Dialog title="Keyboard shortcuts" onClose={props.onClose}>
      <div className="shortcuts">
        <Group title="Go to" shortcuts={going} />
        <Group title="Sessions" shortcuts={IN_SESSIONS} />
        <Group title="Other pages" shortcuts={ELSEWHERE} />
      </div>
    </Dialog>
  );
}

function Group({ title, shortcuts }: { title: string; shortcuts: Shortcut[] }): ReactNode {
  return (
    <section>
      <h3>{title}</h3>
      {shortcuts.map(([keys, does]) => (
        <div className="row" key={keys}>
          <span className="grow">{does}</span>
          {keys.split(" ").map((key, at) => (
            <kbd key={at}>{key}</kbd>
          ))}
        </div>
      ))}
    </section>
  );
}
