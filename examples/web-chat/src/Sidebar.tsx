import { LogOut, Plus } from "lucide-react";
import { addressOf } from "./address.js";
import { IconButton } from "./controls.js";
import type { Chats } from "./useChatList.js";

interface Props {
  chats: Chats;
  openId: string;
  name: string;
  onChoose: () => void;
  onSignOut: () => void;
}

export function Sidebar({ chats: { list, problem, loadMore }, openId, name, onChoose, onSignOut }: Props) {
  function startChat() {
    location.hash = addressOf();
    onChoose();
  }
  return (
    <nav aria-label="Chats">
      <button onClick={startChat}>
        <Plus /> New chat
      </button>
      <div className="chats">
        <ul>
          {list?.chats.map(({ id, title }) => (
            <li key={id}>
              <a className="clipped" href={addressOf(id)} aria-current={id === openId} onClick={onChoose}>
                {title || "Untitled"}
              </a>
            </li>
          ))}
        </ul>
        {list?.chats.length === 0 && <p className="quiet">No chats yet</p>}
        {list?.nextPageToken && <button onClick={loadMore}>Older chats</button>}
        {problem && <p className="quiet">{problem}</p>}
      </div>
      <footer>
        <span className="clipped">{name}</span>
        <IconButton icon={LogOut} label="Sign out" onClick={onSignOut} />
      </footer>
    </nav>
  );
}
