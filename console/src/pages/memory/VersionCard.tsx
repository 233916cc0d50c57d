import { Check, Undo2, X } from "lucide-react";
import { type MouseEvent, type ReactNode, useState } from "react";
import { Link } from "wouter";

import { useMe } from "../../account/me";
import { Badge, Button, ErrorNote, FormDialog, Loaded, Time, toast, type Tone } from "../../ui";
import { traitsOf } from "./encoding";
import { FileDiff } from "./FileDiff";
import { PlaceLink, Writer } from "./labels";
import { isVisible, useAccess, useAmend, useFileAt, type Version, versionAddress } from "./model";

function standing({ kind, closed, source, file }: Version): [string, Tone] | null {
  if (closed) return [`${kind}, ${closed.how} by ${closed.person}`, "neutral"];
  if (kind === "conflict" || kind === "proposal") return [`open ${kind}`, "warn"];
  if (kind === "revert") return [`reverts v${source}`, "info"];
  if (source !== null) return [`accepts v${source}`, "good"];
  if (!file) return ["deleted", "bad"];
  return kind === "merge" ? ["merged", "info"] : null;
}

/** Its number, author, time and kind, for a panel's head. */
export function VersionLine({ version }: { version: Version }): ReactNode {
  const { number, author, file } = version;
  const [words, tone] = standing(version) ?? [];
  return (
    <>
      <Link to={versionAddress(number)} className="mono" aria-label={`Version ${number}`}>
        v{number}
      </Link>
      <Writer author={author} />
      <span className="muted">
        <Time at={author.at} />
      </span>
      {words && <Badge tone={tone}>{words}</Badge>}
      {file && traitsOf(file).map((trait) => <Badge key={trait}>{trait}</Badge>)}
    </>
  );
}

/** A version with its change, and what can be done about it. */
export function VersionCard(props: { version: Version; namesFile?: boolean }): ReactNode {
  const { version, namesFile } = props;
  const { number, kind, closed } = version;
  const access = useAccess(version.store);
  const before = useFileAt(isVisible(version) ? version.previous : version.base);
  return (
    <article className="panel" aria-label={`Version ${number}`}>
      <div className="panel-head version-head">
        {namesFile && (
          <strong className="truncate">
            <PlaceLink place={version} />
          </strong>
        )}
        <VersionLine version={version} />
        <span className="grow" />
        {isVisible(version) && access === "read_write" && <Revert version={version} />}
        {kind === "conflict" && !closed && <Link to={versionAddress(number)}>Compare</Link>}
      </div>
      <Loaded query={before}>
        {(file) => (
          <>
            <FileDiff before={file} after={version.file} />
            {kind === "proposal" && !closed && access !== "read_only" && (
              <Review version={version} />
            )}
          </>
        )}
      </Loaded>
    </article>
  );
}

function Review({ version }: { version: Version }): ReactNode {
  const [me, access] = [useMe(), useAccess(version.store)];
  const isOwn = access === "review" && version.author.person === me.user;
  const decide = useAmend(async (apply, type: "accept" | "reject") => {
    await apply({ type, version: version.number });
    toast(type === "accept" ? "Accepted." : "Rejected.");
  });
  const button = (type: "accept" | "reject") => ({
    disabled: decide.isPending || decide.isSuccess,
    // The second half of a double click may land on the next proposal.
    onClick: (event: MouseEvent) => event.detail <= 1 && decide.mutate(type),
  });
  return (
    <div className="version-foot stack">
      <ErrorNote error={decide.error} />
      <div className="row">
        <span className="grow muted">
          {isOwn ? "Someone else must accept your proposal." : "No session sees this yet."}
        </span>
        <Button icon={X} {...button("reject")}>
          {isOwn ? "Withdraw" : "Reject"}
        </Button>
        {!isOwn && (
          <Button kind="primary" icon={Check} {...button("accept")}>
            Accept
          </Button>
        )}
      </div>
    </div>
  );
}

function Revert({ version: { number } }: { version: Version }): ReactNode {
  const [isAsking, setIsAsking] = useState(false);
  const revert = useAmend(async (apply) => {
    const stored = await apply({ type: "revert", version: number });
    toast(stored ? `Reverted version ${number}.` : `Version ${number} was already undone.`);
    setIsAsking(false);
  });
  return (
    <>
      <Button kind="quiet" small icon={Undo2} onClick={() => setIsAsking(true)}>
        Revert
      </Button>
      {isAsking && (
        <FormDialog
          title={`Revert version ${number}?`}
          action="Revert"
          change={revert}
          onSubmit={() => revert.mutate()}
          onClose={() => setIsAsking(false)}
        >
          <p>This undoes its change, and keeps what was written since. The history keeps both.</p>
        </FormDialog>
      )}
    </>
  );
}
