// `useChat`, kept in step with Rewake's log: whenever the page is in doubt, it loads the log and resumes.
import { useChat } from "@ai-sdk/react";
import { type FileUIPart, generateId, lastAssistantMessageIsCompleteWithApprovalResponses } from "ai";
import { useEffect, useEffectEvent, useRef, useState } from "react";
import { describe, isPassing, type Message, Refusal, type Rewake } from "./rewake.js";

export interface Draft {
  text: string;
  files: FileUIPart[];
}
export type Conversation = ReturnType<typeof useConversation>;
type Link = { state: "current" } | { state: "loading"; delayMs: number } | { state: "lost" };

const EMPTY: Draft = { text: "", files: [] };
const RETRY_DELAYS_MS = [0, 500, 1000, 2000, 4000, 8000, 16_000];
/** After this long without a failure, the delays start again. */
const CALM_MS = 60_000;

export function useConversation(rewake: Rewake, id: string) {
  const [link, setLink] = useState<Link>({ state: "loading", delayMs: 0 });
  const [before, setBefore] = useState<string>();
  const [problem, setProblem] = useState<string>();
  const [outage, setOutage] = useState<string>();
  const [draft, setDraft] = useState(EMPTY);
  const failures = useRef({ count: 0, at: 0 });
  const streamsEnded = useRef(0);
  /** The last message sent, until Rewake is known to have it. */
  const unconfirmed = useRef<Draft & { id: string }>(undefined);

  function retry() {
    const count = Date.now() - failures.current.at < CALM_MS ? failures.current.count : 0;
    failures.current = { count: count + 1, at: Date.now() };
    const delayMs = RETRY_DELAYS_MS[count];
    setLink(delayMs === undefined ? { state: "lost" } : { state: "loading", delayMs });
  }

  const chat = useChat<Message>({
    id,
    transport: rewake.transport,
    throttle: 30,
    sendAutomaticallyWhen: lastAssistantMessageIsCompleteWithApprovalResponses,
    onFinish({ message: { metadata }, isAbort, isError, finishReason }) {
      streamsEnded.current++;
      if (isAbort) return;
      const failed = metadata?.status === "failed" && !isPassing(metadata.reason);
      // To `useChat`, a stream that was cut off cleanly looks like success.
      if (isError ? failed : finishReason) unconfirmed.current = undefined;
      else retry();
    },
  });

  /** Shows the newest messages, and says whether an answer is under way. */
  async function load(signal: AbortSignal): Promise<boolean> {
    const history = await rewake.history(id);
    signal.throwIfAborted();
    chat.setMessages(history.messages);
    setBefore(history.before);
    setOutage(undefined);
    const sent = unconfirmed.current;
    unconfirmed.current = undefined;
    if (sent && !history.messages.some(({ id }) => id === sent.id)) {
      setDraft(({ text, files }) => ({ text: sent.text + text, files: [...sent.files, ...files] }));
      setProblem("Your message was not sent.");
    }
    return history.running;
  }

  const catchUp = useEffectEvent(async (signal: AbortSignal) => {
    try {
      if (await load(signal)) {
        const ended = streamsEnded.current;
        await chat.resumeStream();
        // With no stream, either the turn has just ended or the call failed.
        if (streamsEnded.current === ended && (await load(signal))) retry();
      }
    } catch (error) {
      if (signal.aborted) return;
      setOutage(describe(error));
      retry();
    }
  });

  useEffect(() => {
    if (link.state !== "loading") return;
    const left = new AbortController();
    const timer = setTimeout(() => {
      // A retry has replaced the link by then.
      void catchUp(left.signal).then(() => setLink((now) => (now === link ? { state: "current" } : now)));
    }, link.delayMs);
    return () => {
      clearTimeout(timer);
      left.abort();
    };
  }, [link]);

  /** Does what the user asked for, with a clean slate. */
  function act(action: () => unknown) {
    failures.current.count = 0;
    setProblem(undefined);
    chat.clearError();
    Promise.resolve(action()).catch((error: unknown) => setProblem(describe(error)));
  }

  function send() {
    const messageId = generateId();
    unconfirmed.current = { ...draft, id: messageId };
    setDraft(EMPTY);
    const text = draft.text.trim() ? [{ type: "text" as const, text: draft.text }] : [];
    return chat.sendMessage({ id: messageId, parts: [...draft.files, ...text] });
  }

  function edit({ id: messageId, parts }: Message, text: string) {
    return chat.sendMessage({ messageId, text, files: parts.filter((part) => part.type === "file") });
  }

  async function loadEarlier() {
    const earlier = await rewake.history(id, before);
    chat.setMessages((shown) => [
      ...earlier.messages.filter((message) => !shown.some(({ id }) => id === message.id)),
      ...shown,
    ]);
    setBefore(earlier.before);
  }

  const answering = chat.status === "submitted" || chat.status === "streaming";
  return {
    messages: chat.messages,
    answering,
    busy: answering || link.state === "loading",
    lost: link.state === "lost",
    /** Why the messages could not be loaded. */
    outage,
    problem: chat.error instanceof Refusal ? describe(chat.error) : problem,
    hasEarlier: before !== undefined,
    draft,
    setDraft,
    send: () => act(send),
    edit: (message: Message, text: string) => act(() => edit(message, text)),
    regenerate: (message: Message) => act(() => chat.regenerate({ messageId: message.id })),
    approve: (id: string, approved: boolean) => act(() => chat.addToolApprovalResponse({ id, approved })),
    stop: () => act(() => rewake.stop(id)),
    loadEarlier: () => act(loadEarlier),
    reload: () => act(() => setLink({ state: "loading", delayMs: 0 })),
  };
}
