// Real services, a console and a browser, for the tests of one file. Each test keeps to a tenant of its own:
//
//   const site = serve(`agents.shop = { model = "local/scripted" }`);
//   test("shows a prompt", LIMIT, async (t) => {
//     const tenant = await site.tenant(t);
//     const session = await tenant.api.session();
//     await session.ask("Hello");
//     const visitor = await tenant.visit(`/sessions/${session.id}`);
//     await visitor.sees("Hello");
//   });
import assert from "node:assert/strict";
import type { ChildProcess, SpawnOptions } from "node:child_process";
import { once } from "node:events";
import { resolve } from "node:path";
import { after, before, type TestContext } from "node:test";
import { Rewake } from "../../clients/typescript/src/node.js";
import { echo } from "../../clients/typescript/test/model.js";
import { findProgram, freePort, LIMIT, run, Stack } from "../../clients/typescript/test/stack.js";
import { type VisitOptions, Visitor } from "./visitor.js";

export * from "../../clients/typescript/src/node.js";
export * from "../../clients/typescript/test/model.js";
export { collect, first, LIMIT, until } from "../../clients/typescript/test/stack.js";
export { cookieName, PHONE, Visitor } from "./visitor.js";

export type Scope = "read" | "prompt" | "approve" | "manage" | "work" | "operator" | "any-tenant";
type Service = Parameters<Stack["launch"]>[0];

export const BINARY = resolve(process.env.REWAKE_BIN ?? "");
const ALL_IN_A_TENANT: Scope[] = ["read", "prompt", "approve", "manage", "work", "operator"];

/** `config` adds to that of `Stack`. Keys are required, unless it has `auth.required = false`. */
export function serve(config: string | (() => string | Promise<string>) = ""): Site {
  const site = new Site();
  before(async () => site.start(typeof config === "string" ? config : await config()), LIMIT);
  after(() => site.stop());
  return site;
}

export class Site extends Stack {
  /** The console's. */
  origin = "";
  recoveryUrl = "";
  databaseUrl = "";
  #console?: ChildProcess;
  #tenants = 0;

  override async start(config = ""): Promise<void> {
    await super.start(config.includes("auth.required") ? config : `auth.required = true\n${config}`);
    // Only now, or a service could be given the same port.
    this.origin = `http://127.0.0.1:${await freePort()}`;
    await this.launch("console");
  }

  /** Notes the database, and has Recovery come back on the port that the console knows. */
  override spawn(program: string, args: string[], ready: RegExp, options: SpawnOptions = {}) {
    if (args[0] !== "recovery") return super.spawn(program, args, ready, options);
    this.databaseUrl = options.env?.DATABASE_URL ?? "";
    const again = this.recoveryUrl ? args.with(-1, new URL(this.recoveryUrl).host) : args;
    return super.spawn(program, again, ready, options);
  }

  override async launch(service: Service | "console"): Promise<void> {
    if (service === "console") this.#console = await this.startConsole(this.origin);
    else await super.launch(service);
  }

  override async kill(service: Service | "console"): Promise<void> {
    if (service !== "console") await super.kill(service);
    else if (this.#console?.kill("SIGKILL")) await once(this.#console, "exit");
  }

  async startConsole(origin: string, ...flags: string[]): Promise<ChildProcess> {
    const args = ["console", "--listen", new URL(origin).host, ...flags];
    const env = { REWAKE_URL: this.url, REWAKE_RECOVERY_URL: this.recoveryUrl };
    return (await this.spawn(BINARY, args, /listening on/, { env })).child;
  }

  /** Runs a command against these services and their database. */
  async rewake(args: string[], key = ""): Promise<string> {
    const env = {
      DATABASE_URL: this.databaseUrl,
      REWAKE_URL: this.url,
      REWAKE_RECOVERY_URL: this.recoveryUrl,
      REWAKE_API_KEY: key,
    };
    return (await run(BINARY, args, { env })).stdout.trim();
  }

  async sql(statement: string): Promise<string> {
    return (await run(findProgram("psql"), [this.databaseUrl, "-qAtc", statement])).stdout;
  }

  key(tenant: string, scopes: Scope[], name = "test"): Promise<string> {
    return this.rewake(["keys", "create", "--tenant", tenant, "--name", name, "--scope", ...scopes]);
  }

  /** A new tenant. The model is set back to no script, and to echoing. */
  async tenant(t: TestContext, name = `tenant-${++this.#tenants}`): Promise<Tenant> {
    this.model.script();
    this.model.otherwise = echo;
    return new Tenant(t, this, name, await this.key(name, ALL_IN_A_TENANT));
  }
}

export class Tenant {
  /** The TypeScript client, with the tenant's key. */
  readonly api: Rewake;

  constructor(
    private readonly t: TestContext,
    private readonly site: Site,
    readonly name: string,
    /** It has every scope but `any-tenant`. */
    readonly key: string,
  ) {
    this.api = new Rewake({ url: site.url, apiKey: key });
    t.after(() => this.api.close());
  }

  /** Opens a page, signed in with the tenant's key, or with a new one that has only `scopes`. */
  async visit(path: string, { scopes, ...options }: VisitOptions & { scopes?: Scope[] } = {}) {
    assert.ok(path.startsWith("/"));
    const key = scopes ? await this.site.key(this.name, scopes) : this.key;
    return Visitor.open(this.t, this.site.origin + path, { key, ...options });
  }
}
