// Rewake's routes for the AI SDK.
import { DefaultChatTransport, type UIMessage } from "ai";

declare const REWAKE_URL: string;
const BASE = `${REWAKE_URL}/v1/ai-sdk`;

export type Message = UIMessage<
  { status?: "pending" | "answered" | "waiting" | "stopped" | "failed"; reason?: string; error?: string },
  {
    waiting: { for: "staff" | "provider"; tool?: string; done?: boolean };
    file: { filename?: string };
  }
>;

export interface History {
  messages: Message[];
  /** The token for earlier messages, if there are any. */
  before?: string;
  running: boolean;
}

export interface ChatList {
  chats: { id: string; title: string }[];
  nextPageToken?: string;
}

export class Refusal extends Error {
  constructor(
    message: string,
    readonly reason?: string,
  ) {
    super(message);
  }
}

/** True if a failure ended only the stream, and the turn goes on. */
export function isPassing(reason?: string): boolean {
  return reason === "TOKEN_EXPIRED" || reason === "SHUTTING_DOWN";
}

export function explain(reason: string | undefined, message: string): string {
  return reason === "BUDGET_SPENT" ? "Your budget is spent. You can go on once it is renewed." : message;
}

export function describe(error: unknown): string {
  return error instanceof Refusal ? explain(error.reason, error.message) : "Rewake cannot be reached.";
}

export class Rewake {
  readonly transport = new DefaultChatTransport<Message>({
    api: `${BASE}/chat`,
    // Rewake has the history, so its files need not be uploaded with every message.
    prepareSendMessagesRequest: ({ id, trigger, messageId, messages }) => ({
      body: { id, trigger, messageId, messages: messages.slice(-1) },
    }),
    fetch: (url, options) => this.#fetch(url, options),
  });

  constructor(private readonly token: () => Promise<string>) {}

  async chats(pageToken?: string): Promise<ChatList> {
    const response = await this.#fetch(`${BASE}/chats?${query({ pageToken })}`);
    return (await response.json()) as ChatList;
  }

  async history(id: string, before?: string): Promise<History> {
    try {
      const response = await this.#fetch(`${chatUrl(id)}/messages?${query({ before })}`);
      return (await response.json()) as History;
    } catch (error) {
      // A chat exists from its first message on.
      if (error instanceof Refusal && error.reason === "SESSION_NOT_FOUND")
        return { messages: [], running: false };
      throw error;
    }
  }

  /** Closing the stream, as `useChat`'s own `stop` does, would leave the turn running. */
  async stop(id: string): Promise<void> {
    await this.#fetch(`${chatUrl(id)}/stop`, { method: "POST" });
  }

  async #fetch(url: RequestInfo | URL, options: RequestInit = {}): Promise<Response> {
    const headers = new Headers(options.headers);
    headers.set("authorization", `Bearer ${await this.token()}`);
    const response = await fetch(url, { ...options, headers });
    if (response.ok) return response;
    const body = (await response.json().catch(() => ({}))) as { error?: string; reason?: string };
    throw new Refusal(body.error ?? `Rewake answered with status ${response.status}.`, body.reason);
  }
}

function chatUrl(id: string): string {
  return `${BASE}/chat/${encodeURIComponent(id)}`;
}

function query(values: Record<string, string | undefined>): string {
  const given = Object.entries(values).flatMap(([name, value]) => (value ? [[name, value]] : []));
  return new URLSearchParams(given).toString();
}
