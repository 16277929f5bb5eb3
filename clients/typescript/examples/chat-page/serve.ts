// Bundles and serves the page on loopback. Run it from the package's folder: serve.js [PORT]
// With REWAKE_API_KEY, it also gives the page tokens. The key stays here.
import { readFileSync } from "node:fs";
import { createServer, type IncomingMessage } from "node:http";
import { build } from "esbuild";
import { Rewake } from "rewake";

const address = `127.0.0.1:${process.argv[2] ?? 8000}`;
const rewake = new Rewake();
const { outputFiles } = await build({
  entryPoints: ["examples/chat-page/page.ts"],
  define: {
    REWAKE_URL: JSON.stringify(process.env.REWAKE_URL || "http://127.0.0.1:7400"),
    NEEDS_TOKEN: String(Boolean(process.env.REWAKE_API_KEY)),
  },
  bundle: true,
  format: "esm",
  write: false,
});

async function answer({ method, url = "", headers }: IncomingMessage): Promise<[number, string, string]> {
  const route = `${method ?? ""} ${url.replace(/\?.*/, "")}`;
  if (route === "GET /") return [200, "text/html", readFileSync("examples/chat-page/index.html", "utf8")];
  if (route === "GET /page.js") return [200, "text/javascript", outputFiles[0]?.text ?? ""];
  if (route !== "POST /token") return [404, "text/plain", "not found"];
  if (headers.origin !== `http://${address}`) return [403, "text/plain", `open http://${address}`];
  // A real server takes the subject from its own login.
  return [200, "text/plain", (await rewake.createToken({ subject: "demo" })).token];
}

createServer((request, response) => {
  void answer(request)
    .catch((error: unknown) => [502, "text/plain", String(error)] as const)
    .then(([status, type, body]) =>
      response.writeHead(status, { "content-type": `${type}; charset=utf-8` }).end(body),
    );
}).listen(Number(process.argv[2] ?? 8000), "127.0.0.1", () =>
  console.error(`listening on http://${address}`),
);
