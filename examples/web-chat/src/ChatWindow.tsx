import { useEffect, useRef } from "react";
import { Answer } from "./Answer.js";
import { Composer } from "./Composer.js";
import { Notice } from "./controls.js";
import { Prompt } from "./Prompt.js";
import type { Rewake } from "./rewake.js";
import { useConversation } from "./useConversation.js";

export function ChatWindow({
  rewake,
  id,
  onActivity,
}: {
  rewake: Rewake;
  id: string;
  onActivity: () => void;
}) {
  const chat = useConversation(rewake, id);
  const { messages, busy, lost, outage, problem } = chat;
  const newestAnswer = messages.findLast(({ role }) => role === "assistant")?.id;
  useEffect(() => {
    if (newestAnswer) onActivity();
  }, [newestAnswer, busy, outage, onActivity]);

  const scroller = useRef<HTMLDivElement>(null);
  const newestPrompt = messages.findLast(({ role }) => role === "user")?.id;
  useEffect(() => {
    // The column is reversed, so this is its end.
    scroller.current?.scrollTo({ top: 0 });
  }, [newestPrompt]);

  return (
    <>
      <div className="scroller" ref={scroller}>
        <div className="log" role="log" aria-busy={busy}>
          {chat.hasEarlier && <button onClick={chat.loadEarlier}>Earlier messages</button>}
          {messages.length === 0 && !busy && !lost && (
            <div className="welcome">
              <h2>How can we help?</h2>
              <p className="quiet">Try “The teapot in order 1042 arrived broken.”</p>
            </div>
          )}
          {messages.map((message) =>
            message.role === "user" ? (
              <Prompt key={message.id} message={message} chat={chat} />
            ) : (
              <Answer key={message.id} message={message} chat={chat} />
            ),
          )}
        </div>
      </div>
      <Composer chat={chat}>
        {lost && (
          <Notice role="alert" text={outage ?? "The connection was lost."}>
            <button type="button" onClick={chat.reload}>
              Try again
            </button>
          </Notice>
        )}
        {!lost && outage && <Notice role="status" text={`${outage} Trying again…`} />}
        {!outage && problem && <Notice role="alert" text={problem} />}
      </Composer>
    </>
  );
}
