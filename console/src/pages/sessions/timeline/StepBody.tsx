import { Circle, CircleCheck, CircleDot } from "lucide-react";
import { type ReactNode, useState } from "react";

import { DiffView } from "../../../text/DiffView";
import { Output } from "../../../text/Output";
import { Picture } from "../../../text/Picture";
import { Rest } from "../../../text/Rest";
import { Visible, visibleProse } from "../../../text/Visible";
import type { Call, Denial } from "../types";
import type { Step } from "./items";
import { StepDiff } from "./StepDiff";
import { StepRow } from "./StepRow";
import { SubAgent } from "./SubAgent";
import { asText, fieldsOf, subjectOf, type Todo, todosOf, toolOf } from "./tools";

const CALLS_AT_ONCE = 8;
const CHARACTERS_AT_ONCE = 2000;

/** With `isHeadWhole`, the step's head has all of its subject. */
export function StepBody({ step, isHeadWhole }: { step: Step; isHeadWhole: boolean }): ReactNode {
  const { call, result, number } = step;
  const todos = todosOf(call);
  const edits = call.name === "Edit" || call.name === "Write";
  const hasDiff = step.mayHaveWritten && result && number !== null;
  const isOnlyReceipt =
    (edits || todos || step.child || call.name === "computer") && !result?.is_error;
  const text = result?.content
    .flatMap((part) => (part.type === "text" ? part.text : []))
    .join("\n");
  const isRefusal = result?.denial && text?.startsWith(result.denial.code);
  // A checkpoint has the true change. Without one, as in memory, the call says what was meant.
  const intent = edits && result && <Intent call={call} />;
  return (
    <>
      {todos ? (
        <Todos todos={todos} />
      ) : (
        !edits && !step.child && <Input call={call} isHeadWhole={isHeadWhole} />
      )}
      {step.calls.length > 0 && <ScriptCalls calls={step.calls} />}
      {step.child && <SubAgent log={step.child} isLive={!result} />}
      {result?.denial && <Refusal denial={result.denial} />}
      {text?.trim() && !isOnlyReceipt && !isRefusal && (
        <div className="panel sunken">
          <Output text={text} />
        </div>
      )}
      {result?.content.map(
        (part, at) =>
          part.type === "image" && (
            <Picture
              key={at}
              type={part.media_type}
              base64={part.base64}
              name={`Image from step ${number ?? call.name}`}
            />
          ),
      )}
      {hasDiff ? (
        <StepDiff step={number} event={step.latest.event.id} otherwise={intent} />
      ) : (
        intent
      )}
    </>
  );
}

/** Whatever of the input the head has no room for. */
function Input({ call, isHeadWhole }: { call: Call; isHeadWhole: boolean }): ReactNode {
  const [most, setMost] = useState(CHARACTERS_AT_ONCE);
  const { subject } = toolOf(call);
  const whole = subject && !isHeadWhole ? subjectOf(call).trim() : "";
  const unsaid = new Set([
    subject,
    "description",
    "coordinate",
    call.name === "computer" && "text",
  ]);
  const others = Object.entries(fieldsOf(call)).filter(([name]) => !subject || !unsaid.has(name));
  const text = [whole, ...others.map(([name, value]) => `${name}: ${asText(value)}`)]
    .join("\n")
    .trim();
  if (!text) return null;
  return (
    <div className="panel">
      <pre className="output">
        <Visible text={text.slice(0, most)} />
      </pre>
      <Rest count={text.length - most} noun="character" onShow={() => setMost(Infinity)} />
    </div>
  );
}

function Intent({ call }: { call: Call }): ReactNode {
  const { old_string, new_string, content } = fieldsOf(call);
  const whole = (text: unknown): string => asText(text).replace(/[^\n]$/, "$&\n");
  return <DiffView before={whole(old_string)} after={whole(new_string ?? content)} />;
}

function Todos({ todos }: { todos: Todo[] }): ReactNode {
  return (
    <ul className="todos">
      {todos.map(({ content, status }, at) => {
        const Icon =
          status === "completed" ? CircleCheck : status === "in_progress" ? CircleDot : Circle;
        return (
          <li key={at} className="row" data-status={status}>
            <Icon size={13} aria-label={status.replace("_", " ")} />
            {visibleProse(content)}
          </li>
        );
      })}
    </ul>
  );
}

function ScriptCalls({ calls }: { calls: Step[] }): ReactNode {
  const [most, setMost] = useState(CALLS_AT_ONCE);
  return (
    <div className="nested">
      {calls.slice(0, most).map((call) => (
        <StepRow key={call.key} step={call} isInner />
      ))}
      <Rest count={calls.length - most} noun="call" onShow={() => setMost(most + 200)} />
    </div>
  );
}

function Refusal({ denial: { code, reason, rule, allowed } }: { denial: Denial }): ReactNode {
  return (
    <div className="note" data-tone={code === "interrupted" ? "neutral" : "bad"}>
      <p>{visibleProse(reason)}</p>
      {rule && !reason.includes(rule) && (
        <p className="small">
          Rule: <code>{visibleProse(rule)}</code>
        </p>
      )}
      {allowed?.length ? (
        <p className="small">Allowed: {visibleProse(allowed.join(", "))}</p>
      ) : null}
    </div>
  );
}
