import { type Request, RequestKind, Rewake, type SessionUpdate, Source } from "rewake/web";

declare const REWAKE_URL: string;

const element = (selector: string) => document.querySelector(selector) as HTMLElement;
const [log, status] = [element("#log"), element("#status")];
const input = element("input") as HTMLInputElement;

function report(error: unknown) {
  status.textContent = error instanceof Error ? error.message : String(error);
}

function describe({ claimed, kind, tool }: Request) {
  if (claimed) return `Running ${tool}…`;
  return kind === RequestKind.POOL_TOOL
    ? `Waiting for a worker with ${tool}…`
    : `Waiting for a reply to ${tool}…`;
}

function render({ messages, requests, isBusy, error, overBudget }: SessionUpdate) {
  const isAtEnd = log.scrollHeight - log.scrollTop - log.clientHeight < 40;
  const shown = messages.filter(
    ({ role, source, text }) => text && (role === "assistant" || source === Source.USER),
  );
  while (log.children.length > shown.length) log.lastElementChild?.remove();
  shown.forEach(({ role, text }, index) => {
    const bubble = log.children[index] ?? log.appendChild(document.createElement("p"));
    bubble.className = role;
    // Never innerHTML: a model's reply is not to be trusted.
    if (bubble.textContent !== text) bubble.textContent = text;
  });
  if (isAtEnd) log.scrollTop = log.scrollHeight;
  const activity = requests[0] ? describe(requests[0]) : "Replying…";
  status.textContent = (error ?? overBudget)?.message ?? (isBusy ? activity : "");
  element("#stop").toggleAttribute("disabled", !isBusy);
}

async function main() {
  // The address holds the session's id, which is all that a reload needs.
  const id = new URLSearchParams(location.search).get("session") ?? undefined;
  const session = await new Rewake({ url: REWAKE_URL }).session({ id });
  history.replaceState(null, "", `?session=${encodeURIComponent(session.id)}`);

  element("form").onsubmit = (event) => {
    event.preventDefault();
    const text = input.value;
    input.value = "";
    session.prompt(text).catch((error: unknown) => {
      input.value ||= text;
      report(error);
    });
  };
  element("#stop").onclick = () => session.interrupt().catch(report);
  element("#send").removeAttribute("disabled");
  for await (const update of session.watch()) render(update);
}

main().catch(report);
