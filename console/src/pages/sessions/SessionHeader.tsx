import { GitFork, Lock, Play, Square, Trash2, Users } from "lucide-react";
import { type ReactNode, useState } from "react";
import { useLocation } from "wouter";

import { useMe } from "../../account/me";
import { api, path } from "../../api/client";
import { useChange } from "../../api/queries";
import { plural } from "../../text/format";
import { Button, FormDialog, StepLink, Time, toast, toastError } from "../../ui";
import { ForkDialog } from "./branching";
import { type Input, route, send, SESSIONS, shortId, titleOf, useRights } from "./session";
import { Status } from "./Status";
import type { Session } from "./types";

export function SessionHeader({ session }: { session: Session }): ReactNode {
  const { direct, own } = useRights(session);
  const isTeam = useMe().mode === "server";
  const [Dialog, setDialog] = useState<typeof DeleteDialog | null>(null);
  const { parent, steps } = session.summary;
  return (
    <div className="session-head">
      <div className="grow">
        <h1 className="truncate" title={titleOf(session)}>
          {titleOf(session)}
        </h1>
        <div className="row wrap muted small">
          <Status session={session} />
          <span>
            <span className="mono">{shortId(session)}</span>
            {parent && (
              <>
                {" · sub-agent of "}
                <StepLink session={parent} />
              </>
            )}
            {isTeam && ` · ${session.owner}`} · {plural(steps, "step")} ·{" "}
            <Time at={session.updated_at} />
          </span>
        </div>
      </div>
      <div className="row">
        {direct && <RunControl session={session} />}
        {direct && (
          <Button icon={GitFork} onClick={() => setDialog(() => ForkDialog)}>
            Fork
          </Button>
        )}
        {own && isTeam && (
          <Button
            icon={session.is_shared ? Users : Lock}
            onClick={() => setDialog(() => SharingDialog)}
          >
            {session.is_shared ? "Shared" : "Share"}
          </Button>
        )}
        {own && (
          <Button
            icon={Trash2}
            label="Delete session"
            onClick={() => setDialog(() => DeleteDialog)}
          />
        )}
      </div>
      {Dialog && <Dialog session={session} onClose={() => setDialog(null)} />}
    </div>
  );
}

function RunControl({ session }: { session: Session }): ReactNode {
  const change = useChange((input: Input) => send(session, input), route(session, "head"));
  const { outcome, title, kind } = session.summary;
  const isUnfinished = outcome?.outcome !== "done" && outcome?.outcome !== "waiting";
  if (!session.is_running && !(isUnfinished && title && kind === "agent")) return null;
  const type = session.is_running ? "interrupt" : "resume";
  return (
    <Button
      key={type}
      icon={session.is_running ? Square : Play}
      busy={change.isPending}
      onClick={() => change.mutate({ type }, { onError: toastError })}
    >
      {session.is_running ? "Interrupt" : "Resume"}
    </Button>
  );
}

interface DialogProps {
  session: Session;
  onClose: () => void;
}

function SharingDialog({ session, onClose }: DialogProps): ReactNode {
  const { organization } = useMe();
  const [shared] = useState(!session.is_shared);
  const change = useChange(() => api.post(route(session, "sharing"), { shared }), SESSIONS);
  return (
    <FormDialog
      title={shared ? "Share this session" : "Make this session private"}
      action={shared ? "Share" : "Make private"}
      change={change}
      onClose={onClose}
      onSubmit={() => change.mutate(undefined, { onSuccess: onClose })}
    >
      <p>
        {shared
          ? `Everyone in ${organization} will be able to read it and its files. Members will also be able to direct it, on ${session.owner}'s quota.`
          : `Only ${session.owner} and admins will be able to see it.`}
      </p>
    </FormDialog>
  );
}

function DeleteDialog({ session, onClose }: DialogProps): ReactNode {
  const [, navigate] = useLocation();
  const change = useChange(async () => {
    await api.delete(path`/v1/sessions/${session.id}`);
    toast("The session was deleted.");
    navigate("/sessions", { replace: true });
  }, SESSIONS);
  return (
    <FormDialog
      title="Delete this session"
      action="Delete"
      danger
      change={change}
      onClose={onClose}
      onSubmit={change.mutate}
    >
      <p>Its conversation and its files cannot be brought back. Its forks stay.</p>
    </FormDialog>
  );
}
