import { Pencil } from "lucide-react";
import { type SubmitEvent, useState } from "react";
import { FileChip, IconButton, submitOnEnter } from "./controls.js";
import type { Message } from "./rewake.js";
import type { Conversation } from "./useConversation.js";

const PICTURE = /^data:image\/(png|jpeg|gif|webp);/;

export function Prompt({ message, chat }: { message: Message; chat: Conversation }) {
  const [edited, setEdited] = useState<string>();
  const text = message.parts.flatMap((part) => (part.type === "text" ? [part.text] : [])).join("\n");
  // An edit would lose a file that was too large to come with the history.
  const editable = !chat.busy && !message.parts.some(({ type }) => type === "data-file");
  const savable = !chat.busy && edited !== undefined && edited.trim() !== "";

  function save(event: SubmitEvent) {
    event.preventDefault();
    if (!savable) return;
    chat.edit(message, edited);
    setEdited(undefined);
  }

  return (
    <article className="user" aria-label="You">
      {message.parts.map((part, index) => {
        if (part.type === "data-file") return <FileChip key={index} name={part.data.filename} />;
        if (part.type !== "file") return null;
        if (PICTURE.test(part.url))
          return <img key={index} src={part.url} alt={part.filename ?? "Picture"} />;
        return <FileChip key={index} name={part.filename} />;
      })}
      {edited === undefined ? (
        <>
          {text && <p className="text">{text}</p>}
          <footer className="row quiet">
            {message.metadata?.status === "stopped" && "Stopped before it was answered"}
            <IconButton icon={Pencil} label="Edit" disabled={!editable} onClick={() => setEdited(text)} />
          </footer>
        </>
      ) : (
        <form onSubmit={save}>
          <textarea
            aria-label="New text"
            autoFocus
            value={edited}
            onChange={(event) => setEdited(event.target.value)}
            onKeyDown={submitOnEnter}
          />
          <div className="row">
            <button type="button" onClick={() => setEdited(undefined)}>
              Cancel
            </button>
            <button className="primary" disabled={!savable}>
              Save
            </button>
          </div>
        </form>
      )}
    </article>
  );
}
