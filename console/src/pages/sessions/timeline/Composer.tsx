import { ArrowUp } from "lucide-react";
import { type KeyboardEvent, type ReactNode, useRef } from "react";

import { useChange } from "../../../api/queries";
import { Button, ErrorNote, Form, useDraft, useShortcuts } from "../../../ui";
import { route, send } from "../session";
import type { Session } from "../types";

interface Props {
  session: Session;
  onSent: (id: string, text: string) => void;
}

export function Composer({ session, onSent }: Props): ReactNode {
  const draft = useDraft<string>(`message/${session.id}`);
  const text = draft.value ?? "";
  const field = useRef<HTMLTextAreaElement>(null);
  useShortcuts({ m: () => field.current?.focus() });

  const change = useChange(
    async () => {
      const { id } = await send(session, { type: "message", text });
      draft.discard();
      onSent(id, text);
    },
    route(session, "head"),
  );

  function submit(): void {
    if (text.trim() && !change.isPending) change.mutate();
  }

  function onKeyDown(event: KeyboardEvent): void {
    if (event.key === "Escape") field.current?.blur();
    const hasKeyboard = !matchMedia("(pointer: coarse)").matches;
    if (event.key !== "Enter" || event.shiftKey || event.nativeEvent.isComposing || !hasKeyboard)
      return;
    event.preventDefault();
    submit();
  }

  return (
    <Form onSubmit={submit}>
      <ErrorNote error={change.error} />
      <div className="composer">
        <textarea
          ref={field}
          rows={1}
          aria-label="Message"
          placeholder={
            session.is_running ? "Queue a message for after this turn" : "Message the agent"
          }
          value={text}
          readOnly={change.isPending}
          onChange={({ target: { value } }) => (value ? draft.set(value) : draft.discard())}
          onKeyDown={onKeyDown}
        />
        <Button
          type="submit"
          kind="primary"
          icon={ArrowUp}
          label="Send"
          busy={change.isPending}
          disabled={!text.trim()}
        />
      </div>
    </Form>
  );
}
