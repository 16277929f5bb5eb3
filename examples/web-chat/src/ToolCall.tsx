import { type DynamicToolUIPart, getToolName, type ToolUIPart } from "ai";
import type { Conversation } from "./useConversation.js";

type Call = ToolUIPart | DynamicToolUIPart;

const STATES: Record<Call["state"], string> = {
  "input-streaming": "Preparing",
  "input-available": "Pending",
  "approval-requested": "Needs your approval",
  "approval-responded": "Pending",
  "output-available": "Done",
  "output-error": "Failed",
  "output-denied": "Declined",
};

export function ToolCall({ call, newest, chat }: { call: Call; newest: boolean; chat: Conversation }) {
  const asking = newest && call.state === "approval-requested";
  // Writing on, in place of a reply, declines the call.
  const state = !newest && call.state === "approval-requested" ? "output-denied" : call.state;
  const result = call.output ?? call.errorText;
  return (
    <section className={asking ? "tool asking" : "tool"} aria-label={getToolName(call)}>
      <details open={asking}>
        <summary>
          <code>{getToolName(call)}</code> <span className="quiet">{STATES[state]}</span>
        </summary>
        <Value value={call.input ?? {}} />
        {result !== undefined && <Value value={result} />}
      </details>
      {asking && (
        <div className="row">
          <button
            className="primary"
            disabled={chat.busy}
            onClick={() => chat.approve(call.approval.id, true)}
          >
            Approve
          </button>
          <button disabled={chat.busy} onClick={() => chat.approve(call.approval.id, false)}>
            Decline
          </button>
        </div>
      )}
    </section>
  );
}

function Value({ value }: { value: unknown }) {
  return <pre className="text">{typeof value === "string" ? value : JSON.stringify(value, null, 2)}</pre>;
}
