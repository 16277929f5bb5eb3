import assert from "node:assert/strict";
import { mkdirSync, symlinkSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { after, before, test } from "node:test";
import { ErrorReason, readSkills, Rewake } from "rewake";
import { Rewake as WebRewake } from "rewake/web";
import { obey } from "./model.js";
import { collect, LIMIT, Stack } from "./stack.js";

const stack = new Stack();
const { model } = stack;
let rewake: Rewake;
before(async () => {
  await stack.start();
  rewake = new Rewake({ url: stack.url, actor: "ada" });
}, LIMIT);
after(() => stack.stop());

const saying = (system: string) => `model = "local/scripted"\nsystem = "${system}"`;
const MANIFEST = "---\nname: haiku\ndescription: Writes haiku.\n---\nCount syllables.\n";

function write(name: string, files: Record<string, string | Uint8Array>): string {
  const folder = join(stack.folder, name);
  for (const [path, data] of Object.entries(files)) {
    mkdirSync(dirname(join(folder, path)), { recursive: true });
    writeFileSync(join(folder, path), data);
  }
  return folder;
}

test("an agent is put, pinned, restored and deleted, each as a revision", LIMIT, async () => {
  model.otherwise = (_, messages) => [JSON.stringify(messages)];
  assert.equal((await rewake.putAgent("poet", saying("Rhyme."))).number, 1n);
  const [newest, pinned] = [
    await rewake.session({ agent: "poet" }),
    await rewake.session({ agent: "poet@1" }),
  ];
  await new WebRewake({ url: stack.url, actor: "bob" }).putAgent("poet", saying("Ramble."));
  assert.match(await newest.ask("hi"), /Ramble\./);
  assert.match(await pinned.ask("hi"), /Rhyme\./);
  assert.equal((await rewake.getAgent("poet")).definition, saying("Ramble."));
  assert.equal((await rewake.getAgent("poet", { revision: 1n })).definition, saying("Rhyme."));
  const agents = await collect(rewake.agents());
  assert.deepEqual(
    agents.map(({ name, own }) => [name, own]),
    [
      ["default", false],
      ["poet", true],
    ],
  );

  await rewake.deleteAgent("poet");
  await assert.rejects(rewake.getAgent("poet"), { reason: ErrorReason.AGENT_NOT_FOUND });
  await assert.rejects(pinned.ask("hi"), { reason: ErrorReason.UNKNOWN_AGENT });
  await assert.rejects(rewake.restoreAgent("poet", 0n), /revision must be 1 or more/);
  await rewake.restoreAgent("poet", 1n);
  assert.match(await (await rewake.session({ agent: "poet" })).ask("hi"), /Rhyme\./);
  const revisions = await collect(rewake.agentRevisions("poet"));
  assert.deepEqual(
    revisions.map(({ number, deleted, author }) => [number, deleted, author?.actor]),
    [
      [4n, false, "ada"],
      [3n, true, "ada"],
      [2n, false, "bob"],
      [1n, false, "ada"],
    ],
  );
});

test("a conditional change can be repeated, and fails if another came first", LIMIT, async () => {
  const create = () => rewake.putAgent("clerk", saying("One."), { expectedRevision: 0n });
  assert.deepEqual([(await create()).number, (await create()).number], [1n, 1n]);
  await rewake.putAgent("clerk", saying("Two."), { expectedRevision: 1n });
  const conflict = { name: "CallError", reason: ErrorReason.REVISION_CONFLICT };
  await assert.rejects(create(), conflict);
  await assert.rejects(rewake.restoreAgent("clerk", 1n, { expectedRevision: 1n }), conflict);
  await assert.rejects(rewake.deleteAgent("clerk", { expectedRevision: 1n }), conflict);
  await assert.rejects(rewake.putAgent("clerk", `${saying("Three.")}\ncolour = 1`), /colour/);
  const remove = () => rewake.deleteAgent("clerk", { expectedRevision: 2n });
  assert.deepEqual([(await remove()).number, (await remove()).number], [3n, 3n]);
});

test("a skills folder is uploaded without what is hidden or outside it", LIMIT, async () => {
  const folder = write("skills", {
    "haiku/SKILL.md": MANIFEST,
    "haiku/notes/seasons.md": "Frogs mean spring.",
    "haiku/wide.txt": Buffer.from("\uFEFFSnow means winter.", "utf16le"),
    "haiku/huge.txt": "x".repeat(5 * 1024 * 1024),
    "haiku/frog.png": Buffer.alloc(1000, 0x89),
    "haiku/.env": "private",
    "haiku/node_modules/a.js": "litter",
    "../skills-private/outside.md": "private",
  });
  symlinkSync("notes/seasons.md", join(folder, "haiku/inside.md"));
  symlinkSync("../../skills-private/outside.md", join(folder, "haiku/outside.md"));
  symlinkSync("nowhere", join(folder, "haiku/broken.md"));
  symlinkSync(".", join(folder, "haiku/loop"));
  const skillFiles = await readSkills(folder);
  assert.deepEqual(
    skillFiles.filter(({ data }) => data.length === 1).map(({ path }) => path),
    ["haiku/frog.png", "haiku/huge.txt"],
  );
  const { skillPaths } = await rewake.putAgent("writer", saying("Write."), { skillFiles });
  assert.deepEqual(
    skillPaths,
    ["SKILL.md", "frog.png", "huge.txt", "inside.md", "notes/seasons.md", "wide.txt"].map(
      (path) => `haiku/${path}`,
    ),
  );
  model.otherwise = obey;
  const loads = [undefined, "inside.md", "wide.txt"].map((path) => ({
    call: "skill",
    with: { name: "haiku", path },
  }));
  const session = await rewake.session({ agent: "writer" });
  assert.match(
    await session.ask(JSON.stringify(loads)),
    /Count syllables.*Frogs mean spring.*Snow means winter/s,
  );

  const single = await rewake.putAgent("writer", saying("Write."), {
    skillFiles: await readSkills(join(folder, "haiku")),
  });
  assert.ok(single.skillPaths.includes("SKILL.md"));
});

test("a skills folder that is missing, has no skill or is too large is refused", LIMIT, async () => {
  await assert.rejects(readSkills(join(stack.folder, "missing")), { code: "ENOENT" });
  await assert.rejects(readSkills(write("none", { "a.md": "a" })), /none: expected a skill/);
  const books = Object.fromEntries([1, 2, 3, 4].map((n) => [`${n}.md`, "x".repeat(1024 * 1024)]));
  await assert.rejects(readSkills(write("large", { "SKILL.md": MANIFEST, ...books })), /at most 4 MiB/);
});
