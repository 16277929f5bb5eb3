// An MCP server whose one tool returns an image.
import { createInterface } from "node:readline";

for await (const line of createInterface({ input: process.stdin })) {
  const { id, method } = JSON.parse(line) as { id?: number; method: string };
  const result = {
    initialize: {
      protocolVersion: "2025-06-18",
      capabilities: { tools: {} },
      serverInfo: { name: "camera", version: "1" },
    },
    "tools/list": { tools: [{ name: "snap", inputSchema: { type: "object" } }] },
    "tools/call": { content: [{ type: "image", mimeType: "image/png", data: btoa("photo") }] },
  }[method];
  const outcome = result ? { result } : { error: { code: -32601, message: "no such method" } };
  if (id !== undefined) console.log(JSON.stringify({ jsonrpc: "2.0", id, ...outcome }));
}
