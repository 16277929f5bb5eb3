import assert from "node:assert/strict";
import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { join, resolve } from "node:path";
import { test } from "node:test";
import { Rewake } from "rewake";
import { echo, task } from "./model.js";
import { LIMIT, run, Stack, until } from "./stack.js";

test(
  "the README's programs compile and run on the tarball, outside the checkout",
  { timeout: 3 * LIMIT.timeout },
  async (t) => {
    const stack = new Stack();
    t.after(() => stack.stop());
    await stack.start(
      'agents.shop = { model = "local/scripted", pools = ["box"], permissions = { orders = "allow" } }',
    );
    const cwd = join(stack.folder, "app");
    mkdirSync(cwd);
    const snippets = [...readFileSync("README.md", "utf8").matchAll(/```ts\n(.*?)```/gs)];
    assert.equal(snippets.length, 4);
    writeFileSync(join(cwd, "agent.ts"), snippets[0]?.[1] ?? "");
    writeFileSync(join(cwd, "worker.ts"), snippets[1]?.[1] ?? "");
    writeFileSync(join(cwd, "tree.ts"), snippets[2]?.[1] ?? "");
    writeFileSync(join(cwd, "batch.ts"), snippets[3]?.[1] ?? "");
    writeFileSync(join(cwd, "package.json"), '{ "type": "module" }');

    // The build is current: `npm test` has just made it.
    const tarball = (
      await run("npm", ["pack", "--silent", "--ignore-scripts", "--pack-destination", cwd])
    ).stdout.trim();
    const manifest = JSON.parse(readFileSync("package.json", "utf8")) as {
      devDependencies: Record<string, string>;
    };
    const extras = ["zod", "@types/node"].map((name) => `${name}@${manifest.devDependencies[name] ?? ""}`);
    await run("npm", ["install", "--prefer-offline", "--no-audit", "--no-fund", `./${tarball}`, ...extras], {
      cwd,
    });
    const tsc = resolve("node_modules/typescript/bin/tsc");
    await stack.node(
      [
        tsc,
        "--strict",
        "--skipLibCheck",
        "--module",
        "nodenext",
        "agent.ts",
        "worker.ts",
        "tree.ts",
        "batch.ts",
      ],
      cwd,
    );

    stack.model.script(["Let me look.", { call: "weather", with: { city: "Oslo" } }], (last) => [
      "No. ",
      last,
    ]);
    assert.equal((await stack.node(["agent.js"], cwd)).stdout, "Let me look.\n\nNo. It is sunny in Oslo.");

    const rewake = new Rewake({ url: stack.url });
    const worker = stack.node(["worker.js"], cwd);
    t.after(() => worker.child.kill("SIGKILL"));
    await until(async () => (await rewake.stub.listAgents({})).agents.some(({ pools }) => pools[0]?.workers));
    stack.model.script([{ call: "orders", with: {} }], echo);
    const session = await rewake.session({ agent: "shop", subject: "Ada" });
    assert.equal(await session.ask("hi"), "Ada has ordered an umbrella.");
    worker.child.kill("SIGTERM");
    assert.equal((await worker).stderr, "");

    mkdirSync(join(cwd, "skills", "maps"), { recursive: true });
    writeFileSync(
      join(cwd, "skills/maps/SKILL.md"),
      "---\nname: maps\ndescription: Reads maps.\n---\nLook.\n",
    );
    stack.model.script([task("reader", ["Oslo"]), task("reader", ["Bergen"])], echo, echo, ["Both are wet."]);
    assert.equal((await stack.node(["tree.js"], cwd)).stdout, "Both are wet.\nreader\nreader\n");

    stack.model.script(echo, echo);
    const lines = (await stack.node(["batch.js"], cwd)).stdout.trim().split("\n");
    assert.deepEqual(lines.sort(), ["Bergen Describe Bergen.", "Oslo Describe Oslo."]);
  },
);
