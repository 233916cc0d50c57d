import { Wrench } from "lucide-react";
import type { ReactNode } from "react";
import { Link } from "wouter";

import { useList } from "../../api/queries";
import { plural } from "../../text/format";
import { asTyped } from "../../text/typing";
import { Visible } from "../../text/Visible";
import { Empty, Loaded, More, Time } from "../../ui";
import { textOf } from "./encoding";
import { Writer } from "./labels";
import { fileAddress, MEMORY, type Store, type Version } from "./model";
import { NewFile } from "./NewFile";
import { descriptionOf, isSkill } from "./skill";
import { StorePicker } from "./StorePicker";

function byDirectory(files: Version[]): [string, Version[]][] {
  const groups = new Map<string, Version[]>();
  for (const file of files) {
    const [name = ""] = file.path.split("/", 1);
    const group = groups.get(name) ?? [];
    groups.set(name, group);
    group.push(file);
  }
  return [...groups];
}

export function Skills(): ReactNode {
  return (
    <StorePicker skills>{(store, picker) => <Listing store={store} picker={picker} />}</StorePicker>
  );
}

function Listing({ store, picker }: { store: Store; picker: ReactNode }): ReactNode {
  const list = useList<Version>(`${MEMORY}/files`, { store: store.store, limit: 500 });
  const count = list.hasNextPage ? 0 : (list.data ?? []).filter((it) => isSkill(it.path)).length;
  return (
    <>
      <div className="row wrap">
        {picker}
        <span className="grow muted">{count > 0 && plural(count, "skill")}</span>
        <NewFile what="file" store={store} kind="plain" />
        <NewFile what="skill" store={store} />
      </div>
      <Loaded query={list}>
        {(files) =>
          files.length === 0 ? (
            <Empty icon={Wrench} title="There are no skills yet">
              A skill holds the instructions for one kind of job. Bring in those of a project with{" "}
              <code>outboard memory import</code>.
            </Empty>
          ) : (
            <div className="skills">
              {byDirectory(files).map(([name, own]) => (
                <Skill key={name} name={name} files={own} />
              ))}
            </div>
          )
        }
      </Loaded>
      <More list={list} />
    </>
  );
}

function Skill({ name, files }: { name: string; files: Version[] }): ReactNode {
  const main = files.find((it) => isSkill(it.path));
  const { author } = files.reduce((a, b) => (a.number > b.number ? a : b));
  return (
    <section className="card stack" aria-label={name}>
      <h2>
        <Visible text={name} />
      </h2>
      <p className="muted grow">
        {main ? (
          <Visible text={descriptionOf(asTyped(textOf(main.file).text))} />
        ) : (
          "It has no SKILL.md, so it is no skill."
        )}
      </p>
      <div className="row wrap mono">
        {files.map((it) => (
          <Link key={it.path} to={fileAddress(it)}>
            <Visible text={it.path.slice(name.length + 1) || name} />
          </Link>
        ))}
      </div>
      <p className="muted small">
        <Writer author={author} /> · <Time at={author.at} />
      </p>
    </section>
  );
}
