// Real Admission, Runner and Recovery processes on a private Postgres.
import assert from "node:assert/strict";
import { type ChildProcess, execFile, execFileSync, spawn, type SpawnOptions } from "node:child_process";
import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { chownSync, existsSync, mkdtempSync, readdirSync, rmSync, writeFileSync } from "node:fs";
import { type AddressInfo, createServer } from "node:net";
import { tmpdir } from "node:os";
import { delimiter, join, resolve } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { promisify } from "node:util";
import { Model } from "./model.js";

export const run = promisify(execFile);
export const LIMIT = { timeout: 120_000 };
type Service = "admission" | "runner" | "recovery";

const binary = resolve(
  process.env.REWAKE_BIN ?? assert.fail("set REWAKE_BIN to the path of the rewake program"),
);
// The developer's own settings must not send a test to their server.
for (const name of ["URL", "RECOVERY_URL", "API_KEY", "ACTOR", "TENANT", "CA_FILE", "CERT_FILE", "KEY_FILE"])
  process.env[`REWAKE_${name}`] = "";

export function findProgram(name: string, more: string[] = []): string {
  const paths = [...(process.env.PATH ?? "").split(delimiter), ...more].map((folder) => join(folder, name));
  return paths.find((path) => existsSync(path)) ?? assert.fail(`${name} is missing: put it on PATH`);
}

export async function freePort(): Promise<number> {
  const server = createServer().listen(0, "127.0.0.1");
  await once(server, "listening");
  const { port } = server.address() as AddressInfo;
  await once(server.close(), "close");
  return port;
}

export async function collect<T>(items: AsyncIterable<T>): Promise<T[]> {
  const all = [];
  for await (const item of items) all.push(item);
  return all;
}

export async function first<T>(items: AsyncIterable<T>, matches: (item: T) => unknown): Promise<T> {
  for await (const item of items) if (matches(item)) return item;
  assert.fail(`never true: ${String(matches)}`);
}

export async function until(condition: () => boolean | Promise<boolean>): Promise<void> {
  const deadline = performance.now() + LIMIT.timeout / 2;
  while (!(await condition())) {
    assert.ok(performance.now() < deadline, `never true: ${String(condition)}`);
    await sleep(10);
  }
}

async function end(child: ChildProcess, signal: NodeJS.Signals): Promise<void> {
  if (child.kill(signal)) await once(child, "exit");
}

export class Stack {
  readonly model = new Model();
  readonly folder = mkdtempSync(join(tmpdir(), "rewake-client-"));
  url = "";
  recoveryUrl = "";
  #databaseUrl = "";
  readonly #children: ChildProcess[] = [];
  readonly #services = new Map<Service, ChildProcess>();

  async start(moreConfig = ""): Promise<void> {
    const model = await this.model.start();
    writeFileSync(
      join(this.folder, "rewake.toml"),
      `providers.local.api = "openai-chat"
       providers.local.base_url = "${model}/v1"
       providers.local.retry.first_delay = "10ms"
       providers.local.models.scripted.price = { input = 3.0, output = 15.0 }
       agents.default = { model = "local/scripted", tools = ["refund", "question"] }
       tools.refund = { url = "${model}/refund", allow_always = true }
       recovery.lease = "6s"
       ${moreConfig}`,
    );
    await this.#startPostgres();
    for (const service of ["admission", "runner", "recovery"] as const) await this.launch(service);
  }

  /** Admission comes back on the port that it had. */
  async launch(service: Service): Promise<void> {
    const port = service === "admission" && this.url ? new URL(this.url).port : "0";
    const args = [service, "--config", join(this.folder, "rewake.toml"), "--listen", `127.0.0.1:${port}`];
    const env = { ...process.env, DATABASE_URL: this.#databaseUrl, REWAKE_LOG: undefined };
    const { child, match } = await this.spawn(binary, args, /listening on (https?:\/\/[\d.]+:\d+)\D/, {
      env,
    });
    this.#services.set(service, child);
    if (service === "admission") this.url = match;
    if (service === "recovery") this.recoveryUrl = match;
  }

  signal(service: Service, signal: NodeJS.Signals): void {
    assert.ok(this.#services.get(service)?.kill(signal));
  }

  kill(service: Service): Promise<void> {
    return end(this.#services.get(service) ?? assert.fail(service), "SIGKILL");
  }

  async createKey(...scopes: string[]): Promise<string> {
    const args = ["keys", "create", "--tenant", "acme", "--name", "test", "--scope", ...scopes];
    return (
      await run(binary, args, { env: { ...process.env, DATABASE_URL: this.#databaseUrl } })
    ).stdout.trim();
  }

  /** Runs a Node program against this stack. */
  node(args: string[], cwd?: string) {
    return run(process.execPath, args, { cwd, env: { ...process.env, REWAKE_URL: this.url }, ...LIMIT });
  }

  /** Starts a program that ends with the stack, and waits until its stderr matches. `log` gives the end of that. */
  spawn(program: string, args: string[], ready: RegExp, options: SpawnOptions = {}) {
    const child = spawn(program, args, { ...options, stdio: ["ignore", "ignore", "pipe"] });
    this.#children.push(child);
    return new Promise<{ child: ChildProcess; match: string; log: () => string }>((resolve, reject) => {
      let log = "";
      child.stderr.on("data", (data: Buffer) => {
        log = log.slice(-10_000) + data.toString();
        const found = ready.exec(log);
        if (found) resolve({ child, match: found[1] ?? "", log: () => log });
      });
      child.on("error", reject).on("close", () => reject(new Error(`${program} ended:\n${log}`)));
    });
  }

  async stop(): Promise<void> {
    const [postgres, ...others] = this.#children;
    await Promise.all(others.map((child) => end(child, "SIGKILL")));
    if (postgres) await end(postgres, "SIGQUIT");
    this.model.stop();
    rmSync(this.folder, { recursive: true, force: true });
  }

  async #startPostgres(): Promise<void> {
    const debian = "/usr/lib/postgresql";
    const folders = existsSync(debian)
      ? readdirSync(debian)
          .map((major) => join(debian, major, "bin"))
          .reverse()
      : [];
    const options = { cwd: this.folder, ...postgresUser() };
    if (options.uid) chownSync(this.folder, options.uid, options.gid ?? 0);
    const password = randomBytes(16).toString("hex");
    writeFileSync(join(this.folder, "password"), password, { mode: 0o644 });
    const setup = [
      "-D",
      "data",
      "-U",
      "rewake",
      "-A",
      "scram-sha-256",
      "--pwfile=password",
      "-E",
      "UTF8",
      "--no-locale",
    ];
    await run(findProgram("initdb", folders), setup, options);
    const port = await freePort();
    const args = ["-D", "data", "-h", "127.0.0.1", "-p", String(port), "-k", ""];
    await this.spawn(findProgram("postgres", folders), args, /ready to accept connections/, options);
    this.#databaseUrl = `postgres://rewake:${password}@127.0.0.1:${port}/postgres`;
  }
}

/** Postgres refuses to run as root. */
function postgresUser(): { uid?: number; gid?: number } {
  if (process.getuid?.() !== 0) return {};
  const id = (flag: string) => Number(execFileSync("id", [flag, "nobody"], { encoding: "utf8" }));
  return { uid: id("-u"), gid: id("-g") };
}
