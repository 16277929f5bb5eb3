// Agents are made, changed, compared and tried.
import assert from "node:assert/strict";
import { test } from "node:test";
import { REFUSALS, serveOperations } from "./operations.js";
import { collect, LIMIT, until } from "./site.js";

const site = serveOperations();

const saying = (system: string) =>
  `\n# A remark\nmodel = "local/scripted"\nmax_steps = 7\nsystem = "${system}"\n`;

test("one is made, refused with the cause, and tried in a chat", LIMIT, async (t) => {
  const tenant = await site.tenant(t);
  await tenant.api.putAgent("taken", saying("Hush."));
  const visitor = await tenant.visit("/agents", REFUSALS);
  await visitor.link("New agent").click();
  const definition = visitor.page.locator("[name=definition]");
  await visitor.field("Name").fill("taken");
  await visitor.button("Create the agent").click();
  await visitor.sees("There is already an agent named taken");
  await visitor.field("Name").fill("new");
  await definition.fill(`${saying("Rhyme.")}colour = 1`);
  await visitor.button("Create the agent").click();
  await visitor.page.getByRole("alert").getByText("colour").waitFor();
  await definition.fill(saying("Rhyme."));
  await visitor.button("Create the agent").click();
  await visitor.link("Try in a new chat").click();
  await visitor.page.locator("textarea[data-send]").fill("Hello");
  await visitor.button("Send").click();
  await until(async () => (await collect(tenant.api.sessions()))[0]?.agent === "new");
});

test("a save keeps every key, remark and skill", LIMIT, async (t) => {
  const tenant = await site.tenant(t);
  const data = Buffer.from("---\nname: haiku\ndescription: Counts syllables\n---\nFive, seven, five.");
  await tenant.api.putAgent("poet", saying("Rhyme."), { skillFiles: [{ path: "haiku/SKILL.md", data }] });
  const visitor = await tenant.visit("/agents/poet");
  await visitor.link("Edit").click();
  const definition = visitor.page.locator("[name=definition]");
  await definition.fill((await definition.inputValue()).replace("Rhyme", "Ramble"));
  await visitor.button("Save").click();
  await visitor.sees("Saved as revision 2.");
  await visitor.sees("Counts syllables");
  const saved = await tenant.api.getAgent("poet");
  assert.deepEqual([saved.definition, saved.skillPaths], [saying("Ramble."), ["haiku/SKILL.md"]]);
});

test("a save is refused if someone else came first, until one saves over theirs", LIMIT, async (t) => {
  const tenant = await site.tenant(t);
  await tenant.api.putAgent("poet", saying("Rhyme."));
  const visitor = await tenant.visit("/agents/poet", REFUSALS);
  await visitor.link("Edit").click();
  const definition = visitor.page.locator("[name=definition]");
  await definition.fill(saying("Mine."));
  await tenant.api.putAgent("poet", saying("Theirs."));
  await visitor.page.locator(".added").getByText("Theirs.").waitFor();
  await visitor.button("Save").click();
  await visitor.sees("Someone else has changed poet since revision 1");
  assert.equal(await definition.inputValue(), saying("Mine."));
  assert.equal((await tenant.api.getAgent("poet")).definition, saying("Theirs."));
  assert.deepEqual(await visitor.flaws(), []);
  await visitor.picture("agent-conflict");
  await visitor.button("Save over revision 2").click();
  await visitor.confirm();
  await visitor.sees("Saved as revision 3.");
  assert.equal((await tenant.api.getAgent("poet")).definition, saying("Mine."));
});

test("any two revisions are compared, and a deleted agent goes back to one", LIMIT, async (t) => {
  const tenant = await site.tenant(t);
  for (const system of ["One.", "Two.", "<i>Three.</i>"]) await tenant.api.putAgent("poet", saying(system));
  const visitor = await tenant.visit("/agents/poet");
  await visitor.link("Changes in revision 3").click();
  await visitor.field("From").fill("1");
  await visitor.button("Compare").click();
  await visitor.sees("Revisions 1 and 3 of poet");
  const changed = await visitor.page.locator(":is(.removed, .added) > :last-child").allTextContents();
  assert.deepEqual(changed, ['system = "One."', 'system = "<i>Three.</i>"']);

  await visitor.link("poet").click();
  await visitor.button("Delete").click();
  await visitor.confirm();
  await visitor.sees("This agent is deleted.");
  await assert.rejects(tenant.api.getAgent("poet"));
  await visitor.link("Revision 2").click();
  await visitor.button("Go back to this").click();
  await visitor.confirm();
  await visitor.sees("Revision 5 has what revision 2 had.");
  assert.equal((await tenant.api.getAgent("poet")).definition, saying("Two."));
});

test("the configuration's are read-only, and so are all for a key that only reads", LIMIT, async (t) => {
  const tenant = await site.tenant(t);
  await tenant.api.putAgent("poet", saying("Rhyme."));
  const manager = await tenant.visit("/agents/free");
  await manager.sees("This agent is read-only");
  assert.equal(await manager.link("Edit").count(), 0);
  const reader = await tenant.visit("/agents/poet", { scopes: ["read"], ...REFUSALS });
  assert.deepEqual(await reader.page.locator("main :is(button, .button)").allTextContents(), [
    "Its conversations",
  ]);
  await reader.page.goto("/agents/poet/edit");
  await reader.sees("This needs a key with the scope manage.");
  await reader.page.goto("/agents/nobody");
  await reader.sees("There is no agent named nobody.");
});
