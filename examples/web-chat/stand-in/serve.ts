// Serves the page's files and the stand-in sign-in, on loopback only. No chat passes through it.
import { createServer, type IncomingMessage } from "node:http";
import { basename } from "node:path";
import { build } from "esbuild";
import { issueToken, jwks } from "./issuer.js";

interface Answer {
  status?: number;
  type?: string;
  body: string;
}

const TOKEN_SECONDS = 900;
const NAME = /^[\p{L}\p{M}\p{N} .'-]{1,40}$/u;
const TYPES = new Map([
  ["index.html", "text/html"],
  ["main.js", "text/javascript"],
  ["style.css", "text/css"],
]);
const port = Number(process.env.PORT ?? 8000);
const origin = `http://127.0.0.1:${port}`;
const rewake = new URL(process.env.REWAKE_URL ?? "http://127.0.0.1:7400").origin;

const { outputFiles } = await build({
  entryPoints: ["src/index.html", "src/main.tsx", "src/style.css"],
  loader: { ".html": "copy" },
  define: { REWAKE_URL: JSON.stringify(rewake) },
  bundle: true,
  minify: true,
  format: "esm",
  outdir: "page",
  write: false,
});
const files = new Map(outputFiles.map(({ path, text }) => [basename(path), text]));

async function answer({ method, url = "/", headers }: IncomingMessage): Promise<Answer> {
  // Another site could reach loopback through the user's browser.
  if (`http://${headers.host ?? ""}` !== origin || (headers.origin ?? origin) !== origin)
    return { status: 403, body: `Open ${origin}` };
  const { pathname, searchParams } = new URL(url, origin);
  if (pathname === "/stand-in/jwks.json") return { type: "application/json", body: JSON.stringify(jwks) };
  if (pathname === "/stand-in/token" && method === "POST") {
    const name = searchParams.get("name") ?? "";
    if (!NAME.test(name)) return { status: 400, body: "A name is up to 40 letters, digits and spaces." };
    const seconds = Math.min(Number(searchParams.get("seconds") ?? TOKEN_SECONDS), TOKEN_SECONDS);
    return { body: await issueToken(origin, name, seconds) };
  }
  const file = pathname.slice(1) || "index.html";
  const body = files.get(file);
  return body === undefined ? { status: 404, body: "Not found" } : { type: TYPES.get(file), body };
}

createServer((request, response) => {
  void answer(request)
    .catch((): Answer => ({ status: 400, body: "Bad request" }))
    .then(({ status = 200, type = "text/plain", body }) => {
      response.writeHead(status, {
        "content-type": `${type}; charset=utf-8`,
        "content-security-policy": `default-src 'self'; img-src data:; connect-src 'self' ${rewake}; frame-ancestors 'none'`,
        "cache-control": "no-store",
      });
      response.end(body);
    });
}).listen(port, "127.0.0.1", () => {
  console.error(`The chat is at ${origin}. Its sign-in is a stand-in that takes any name.`);
});
