import { convertFileListToFileUIParts } from "ai";
import { ArrowUp, Paperclip, Square, X } from "lucide-react";
import { type ReactNode, type SubmitEvent, useRef, useState } from "react";
import { FileChip, IconButton, Notice, submitOnEnter } from "./controls.js";
import type { Conversation } from "./useConversation.js";

/** Rewake's default limit for all of a prompt's files. */
const MAX_FILE_MIB = 20;

export function Composer({ chat, children }: { chat: Conversation; children: ReactNode }) {
  const { draft, setDraft } = chat;
  const picker = useRef<HTMLInputElement>(null);
  const [problem, setProblem] = useState<string>();
  const sendable = !chat.busy && (draft.text.trim() !== "" || draft.files.length > 0);

  function submit(event: SubmitEvent) {
    event.preventDefault();
    if (!sendable) return;
    setProblem(undefined);
    chat.send();
  }

  async function attach(input: HTMLInputElement) {
    try {
      const large = [...(input.files ?? [])].find(({ size }) => size > MAX_FILE_MIB * 2 ** 20);
      if (large) {
        setProblem(`${large.name} is larger than ${MAX_FILE_MIB} MiB.`);
        return;
      }
      const files = await convertFileListToFileUIParts(input.files ?? undefined);
      setDraft((draft) => ({ ...draft, files: [...draft.files, ...files] }));
      setProblem(undefined);
    } catch {
      setProblem("The file could not be read.");
    } finally {
      input.value = "";
    }
  }

  return (
    <form className="composer" onSubmit={submit}>
      {children}
      {problem && <Notice role="alert" text={problem} />}
      <div className="row">
        {draft.files.map((file, index) => (
          <FileChip key={index} name={file.filename}>
            <IconButton
              icon={X}
              label="Remove"
              onClick={() => setDraft({ ...draft, files: draft.files.toSpliced(index, 1) })}
            />
          </FileChip>
        ))}
      </div>
      <div className="box">
        <input ref={picker} type="file" multiple hidden onChange={(event) => void attach(event.target)} />
        <IconButton icon={Paperclip} label="Attach a file" onClick={() => picker.current?.click()} />
        <textarea
          aria-label="Message"
          placeholder="Write a message"
          rows={1}
          autoFocus
          value={draft.text}
          onChange={(event) => setDraft({ ...draft, text: event.target.value })}
          onKeyDown={submitOnEnter}
        />
        {chat.answering ? (
          // Until its answer opens, a prompt may not have arrived, and a Stop could overtake it.
          <IconButton
            key="stop"
            icon={Square}
            label="Stop"
            className="primary stop"
            disabled={chat.messages.at(-1)?.role === "user"}
            onClick={chat.stop}
          />
        ) : (
          <IconButton icon={ArrowUp} label="Send" className="primary" type="submit" disabled={!sendable} />
        )}
      </div>
    </form>
  );
}
