import { useCallback, useEffect, useState } from "react";
import { type ChatList, describe, type Rewake } from "./rewake.js";

export type Chats = ReturnType<typeof useChatList>;

/** The user's chats, by last activity. */
export function useChatList(rewake: Rewake) {
  const [list, setList] = useState<ChatList>();
  const [problem, setProblem] = useState<string>();
  const [wanted, setWanted] = useState<{ after?: ChatList }>({});

  useEffect(() => {
    let current = true;
    const { after } = wanted;
    rewake.chats(after?.nextPageToken).then(
      (page) => {
        if (!current) return;
        setList({ ...page, chats: [...(after?.chats ?? []), ...page.chats] });
        setProblem(undefined);
      },
      (error: unknown) => current && setProblem(describe(error)),
    );
    return () => {
      current = false;
    };
  }, [rewake, wanted]);

  const refresh = useCallback(() => setWanted({}), []);
  return { list, problem, refresh, loadMore: () => setWanted({ after: list }) };
}
