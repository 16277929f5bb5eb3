import { Menu } from "lucide-react";
import { useEffect, useState } from "react";
import { chatInAddress } from "./address.js";
import { ChatWindow } from "./ChatWindow.js";
import { IconButton } from "./controls.js";
import type { User } from "./identity.js";
import { Rewake } from "./rewake.js";
import { Sidebar } from "./Sidebar.js";
import { useChatList } from "./useChatList.js";

export function App({ user, onSignOut }: { user: User; onSignOut: () => void }) {
  const [rewake] = useState(() => new Rewake(user.token));
  const [id, setId] = useState(chatInAddress);
  const [menuOpen, setMenuOpen] = useState(false);
  const chats = useChatList(rewake);

  useEffect(() => {
    const follow = () => setId(chatInAddress());
    addEventListener("hashchange", follow);
    return () => removeEventListener("hashchange", follow);
  }, []);

  const closeMenu = () => setMenuOpen(false);
  return (
    <div className={menuOpen ? "app menu-open" : "app"}>
      <Sidebar chats={chats} openId={id} name={user.name} onChoose={closeMenu} onSignOut={onSignOut} />
      <div className="scrim" onClick={closeMenu} />
      <main>
        <header>
          <IconButton
            icon={Menu}
            label="Chats"
            className="menu"
            aria-expanded={menuOpen}
            onClick={() => setMenuOpen(!menuOpen)}
          />
          <h1 className="clipped">
            {chats.list?.chats.find((chat) => chat.id === id)?.title || "Rewake chat"}
          </h1>
        </header>
        <ChatWindow key={id} rewake={rewake} id={id} onActivity={chats.refresh} />
      </main>
    </div>
  );
}
