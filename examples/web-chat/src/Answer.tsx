import { isToolUIPart } from "ai";
import { RefreshCw } from "lucide-react";
import { IconButton, Notice } from "./controls.js";
import { explain, isPassing, type Message } from "./rewake.js";
import { ToolCall } from "./ToolCall.js";
import type { Conversation } from "./useConversation.js";

const WAITING = {
  staff: "A member of staff has to approve this. You can close the page and come back.",
  provider: "The model is unavailable. The answer goes on by itself once it is back.",
};

export function Answer({ message, chat }: { message: Message; chat: Conversation }) {
  const { status, reason, error = "The answer failed." } = message.metadata ?? {};
  const newest = message === chat.messages.at(-1);
  const live = newest && chat.answering;
  const waits = live
    ? message.parts.filter((part) => part.type === "data-waiting").filter(({ data }) => !data.done)
    : [];

  return (
    <article className="assistant" aria-label="Assistant">
      {message.parts.map((part, index) => {
        if (isToolUIPart(part))
          return <ToolCall key={part.toolCallId} call={part} newest={newest} chat={chat} />;
        if (part.type === "text")
          return (
            <p key={index} className="text">
              {part.text}
            </p>
          );
        if (part.type !== "reasoning") return null;
        return (
          <details key={index} className="quiet">
            <summary>Reasoning</summary>
            <p className="text">{part.text}</p>
          </details>
        );
      })}
      {[...new Set(waits.map(({ data }) => data.for))].map((cause) => (
        <Notice key={cause} role="status" text={WAITING[cause]} />
      ))}
      {status === "failed" && !isPassing(reason) && (
        <Notice role="alert" text={explain(reason, error)}>
          {newest && reason === "BUDGET_SPENT" && (
            <button disabled={chat.busy} onClick={chat.reload}>
              Check again
            </button>
          )}
        </Notice>
      )}
      <footer className="row quiet">
        {live && waits.length === 0 && <span className="working">Answering…</span>}
        {newest && !live && (
          <IconButton
            icon={RefreshCw}
            label="Answer again"
            disabled={chat.busy}
            onClick={() => chat.regenerate(message)}
          />
        )}
        {status === "stopped" && <span>Stopped</span>}
      </footer>
    </article>
  );
}
