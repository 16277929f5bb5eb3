// Bundles and serves the page on loopback. Run it from the package's folder: serve.js [PORT]
import { context } from "esbuild";

const page = await context({
  entryPoints: ["examples/chat-page/page.ts", "examples/chat-page/index.html"],
  loader: { ".html": "copy" },
  define: { REWAKE_URL: JSON.stringify(process.env.REWAKE_URL ?? "http://127.0.0.1:7400") },
  bundle: true,
  format: "esm",
  outdir: "build/page",
  write: false,
});
const { port } = await page.serve({ host: "127.0.0.1", port: Number(process.argv[2] ?? 8000) });
console.error(`listening on http://127.0.0.1:${port}`);
