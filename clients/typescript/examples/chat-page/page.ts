import {
  type Entry,
  InputState,
  type PendingInput,
  type Request,
  RequestKind,
  Rewake,
  type Session,
  type SessionUpdate,
  Source,
} from "rewake/web";

declare const REWAKE_URL: string;
declare const NEEDS_TOKEN: boolean;

const element = (selector: string) => document.querySelector(selector) as HTMLElement;
const [log, status] = [element("#log"), element("#status")];
const input = element("input") as HTMLInputElement;
const rewake = new Rewake({ url: REWAKE_URL, token: NEEDS_TOKEN ? fetchToken : undefined });

async function fetchToken() {
  const response = await fetch("/token", { method: "POST" });
  if (!response.ok) throw new Error(await response.text());
  return response.text();
}

function report(error: unknown) {
  status.textContent = error instanceof Error ? error.message : String(error);
}

/** Never innerHTML: neither a model's reply nor a title is to be trusted. */
function make<Tag extends keyof HTMLElementTagNameMap>(tag: Tag, text: string) {
  const made = document.createElement(tag);
  made.textContent = text;
  return made;
}

function button(label: string, act: () => Promise<unknown>) {
  const made = make("button", label);
  made.onclick = () => act().catch(report);
  return made;
}

function describe({ claimed, kind, tool }: Request) {
  if (claimed) return `Running ${tool}…`;
  return kind === RequestKind.POOL_TOOL
    ? `Waiting for a worker with ${tool}…`
    : `Waiting for a reply to ${tool}…`;
}

function actions(session: Session, item: Entry | PendingInput) {
  if ("state" in item) {
    const remove = button("Remove", () => session.cancelInput(item.id));
    if (item.state === InputState.ARMED) return ["Waiting", remove];
    return ["Not sent", button("Go on", () => session.resume()), remove];
  }
  if (item.role === "assistant") return [button("Again", () => session.regenerate(item.id))];
  const edit = async () => {
    const text = prompt("Edit the message", item.text);
    if (text) await session.edit(item.id, text);
  };
  return [button("Edit", edit)];
}

/** A message that has changed is a new object, so the others keep their elements. */
const bubbles = new WeakMap<Entry | PendingInput, HTMLElement>();

function bubble(session: Session, item: Entry | PendingInput) {
  const known = bubbles.get(item);
  if (known) return known;
  const [made, footer] = [make("article", ""), make("footer", "")];
  made.className = "state" in item ? "user pending" : item.role;
  const files = item.files.map(({ name, uri }) => make("span", name || uri));
  footer.append(make("time", item.createTime.toLocaleTimeString()), ...files, ...actions(session, item));
  made.append(make("p", item.text), footer);
  bubbles.set(item, made);
  return made;
}

function render(session: Session, update: SessionUpdate) {
  const { messages, pending, requests, isBusy, error, overBudget } = update;
  const isAtEnd = log.scrollHeight - log.scrollTop - log.clientHeight < 40;
  const shown = [...messages, ...pending]
    .filter((item) => ("role" in item && item.role === "assistant" ? item.text : item.source === Source.USER))
    .map((item) => bubble(session, item));
  for (const old of Array.from(log.children)) if (!shown.includes(old as HTMLElement)) old.remove();
  shown.forEach((made, index) => {
    if (log.children[index] !== made) log.insertBefore(made, log.children[index] ?? null);
  });
  log.classList.toggle("busy", isBusy);
  if (isAtEnd) log.scrollTop = log.scrollHeight;
  const activity = requests[0] ? describe(requests[0]) : "Replying…";
  status.textContent = (error ?? overBudget)?.message ?? (isBusy ? activity : "");
  element("#stop").toggleAttribute("disabled", !isBusy);
  element("#earlier").hidden = !update.hasEarlier;
  element("#earlier").onclick = () => update.loadEarlier().catch(report);
}

async function listChats() {
  const links = [];
  for await (const { id, title } of rewake.sessions({ byActivity: true, pageSize: 20 })) {
    const link = make("a", title || "Untitled");
    link.href = `?session=${encodeURIComponent(id)}`;
    if (links.push(link) === 20) break;
  }
  element("#chats").replaceChildren(...links);
}

async function show(session: Session) {
  // The address holds the session's id, which is all that a reload needs.
  history.replaceState(null, "", `?session=${encodeURIComponent(session.id)}`);
  element("#stop").onclick = () => session.interrupt().catch(report);
  for await (const update of session.watch({ last: 20 })) render(session, update);
}

const id = new URLSearchParams(location.search).get("session");
let session = id ? rewake.attach(id) : undefined;

async function send(text: string) {
  if (session) return session.prompt(text);
  // The first prompt creates the session, and a second must wait for that.
  element("#send").setAttribute("disabled", "");
  const turn = await rewake.prompt(text).finally(() => element("#send").removeAttribute("disabled"));
  session = turn.session;
  show(session).catch(report);
  return turn;
}

element("form").onsubmit = (event) => {
  event.preventDefault();
  const text = input.value;
  input.value = "";
  send(text).then(
    () => listChats().catch(report),
    (error: unknown) => {
      input.value ||= text;
      report(error);
    },
  );
};
element("#send").removeAttribute("disabled");
listChats().catch(report);
if (session) show(session).catch(report);
