// A page with the AI SDK's own chat, which is what `useChat` wraps.
import assert from "node:assert/strict";
import * as newest from "ai";
import type { ChatInit, ChatState, UIMessage } from "ai";
import * as older from "ai-6";
import { bearer, get, stack, until } from "./server.js";

/** The two majors have the same shapes, under types of their own. */
export const SDKS = { 7: newest, 6: older as unknown as typeof newest };
export type Major = keyof typeof SDKS;

/** What a page posts to offer a tool of its own. */
export const OFFERS_LOCATE = {
  clientTools: [{ name: "locate", description: "Where?", inputSchema: { type: "object" } }],
};

export interface Options extends Pick<ChatInit<UIMessage>, "id" | "messages" | "onToolCall"> {
  credential?: string;
  live?: "off" | "mark" | "";
  body?: object;
}

export type Page = ReturnType<typeof open>;

export function open(major: Major, { credential, live, body, ...init }: Options = {}) {
  const sdk = SDKS[major];
  const state: ChatState<UIMessage> = {
    status: "ready",
    error: undefined,
    messages: init.messages ?? [],
    pushMessage: (message) => (state.messages = [...state.messages, structuredClone(message)]),
    popMessage: () => (state.messages = state.messages.slice(0, -1)),
    replaceMessage: (index, message) =>
      (state.messages = state.messages.with(index, structuredClone(message))),
    snapshot: (thing) => structuredClone(thing),
  };
  const mode = live ?? (major === 7 ? "" : "mark");
  const settings = { credential, posts: 0, responses: 0 };
  const chat = new (class extends sdk.AbstractChat<UIMessage> {})({
    ...init,
    state,
    transport: new sdk.DefaultChatTransport({
      api: `${stack.url}/v1/ai-sdk/chat${mode && `?live=${mode}`}`,
      headers: () => bearer(settings.credential),
      body,
      fetch: async (url, request) => {
        if (request?.method === "POST") settings.posts++;
        const response = await fetch(url, request);
        settings.responses++;
        return response;
      },
    }),
    sendAutomaticallyWhen: (chat) =>
      sdk.lastAssistantMessageIsCompleteWithApprovalResponses(chat) ||
      sdk.lastAssistantMessageIsCompleteWithToolCalls(chat),
  });
  return Object.assign(chat, { settings });
}

export async function history(id: string, query = "", credential?: string) {
  const response = await get(`ai-sdk/chat/${id}/messages${query}`, credential);
  assert.equal(response.status, 200);
  const page = (await response.json()) as { messages: UIMessage[]; before?: string; running: boolean };
  for (const sdk of Object.values(SDKS)) await sdk.validateUIMessages({ messages: page.messages });
  return page;
}

export async function reload(major: Major, id: string, options: Options = {}): Promise<Page> {
  return open(major, { ...options, id, messages: (await history(id, "", options.credential)).messages });
}

function show(part: UIMessage["parts"][number]): string[] {
  if (part.type === "text" || part.type === "reasoning") {
    if (part.providerMetadata?.rewake?.withdrawn) return [];
    return [part.type === "text" ? part.text : `(${part.text})`];
  }
  if (part.type === "file") return [part.url];
  if (part.type === "data-waiting")
    return (part.data as { done?: true }).done ? [] : [JSON.stringify(part.data)];
  if (!newest.isToolUIPart(part)) return part.type === "step-start" ? [] : [part.type];
  const result = part.state === "output-available" ? JSON.stringify(part.output) : part.state;
  return [`[${newest.getToolName(part)} ${result}]`];
}

/** One line for each message. */
export const screen = ({ messages }: { messages: UIMessage[] }) =>
  messages.map(({ parts }) => parts.flatMap(show).join(" "));

export const sees = (page: Page, text: string) => until(() => screen(page).at(-1)?.includes(text) ?? false);

export const metadata = ({ messages }: { messages: UIMessage[] }) =>
  messages.at(-1)?.metadata as { status?: string; reason?: string };

/** Waits for the last answer's end, and checks that the page and the history both show these lines. */
export async function endsWith(page: Page, lines: string[], status = "answered"): Promise<void> {
  await until(() => page.status === "error" || (page.status === "ready" && metadata(page).status === status));
  assert.ifError(page.error);
  assert.deepEqual(screen(page), lines);
  const stored = await history(page.id, "", page.settings.credential);
  assert.deepEqual(screen(stored), lines);
  assert.equal(metadata(stored).status, status);
  assert.deepEqual(
    ...([stored, page].map(({ messages }) => messages.map(({ id }) => id)) as [string[], string[]]),
  );
}

export const calls = (page: Page) => page.messages.flatMap(({ parts }) => parts.filter(newest.isToolUIPart));

export async function respond(page: Page, approved: boolean, reason?: string): Promise<void> {
  const call =
    calls(page).find((call) => call.state === "approval-requested") ?? assert.fail("none is asked");
  await page.addToolApprovalResponse({ id: call.approval.id, approved, reason });
}
