import type { RequestContext } from "./requests.js";
import { parse, type Schema, schemaText } from "./schema.js";

export interface ToolContext extends RequestContext {
  sessionId: string;
  /** The end user that the session is for, or "". */
  subject: string;
  /** The session's context. */
  context: Readonly<Record<string, string>>;
  /** The same for each run of a call, so it serves as an idempotency key. */
  callId: string;
  /** The turn's W3C trace context. */
  traceparent: string;
  /** Aborted when the call is interrupted or times out, its session is deleted, or its claim lapses. */
  signal: AbortSignal;
}

export interface ToolOptions {
  /** True if a call may run again after the process that ran it has died. */
  idempotent?: boolean;
}

export interface Tool extends ToolOptions {
  description: string;
  inputSchema: string;
  run: (context: ToolContext) => Promise<unknown>;
}

/** By the names that the model sees. */
export type Tools = Record<string, Tool>;

/** Rewake keeps less than this of a result, and refuses a message that is much larger. */
const MAX_RESULT_CHARS = 1024 * 1024;

/** Makes a tool of a function. The model gets a string as it is, another value as JSON, or what was thrown. */
export function tool<Input>(
  description: string,
  schema: Schema<Input>,
  run: (input: Input, context: ToolContext) => unknown,
  { idempotent }: ToolOptions = {},
): Tool {
  return {
    description,
    inputSchema: schemaText(schema),
    idempotent,
    run: async (context) => run(await parse(schema, context.request.arguments), context),
  };
}

/** What Rewake is told about the tools. */
export function declarations(tools: Tools) {
  // An array's tools would be named "0", "1" and so on.
  if (Array.isArray(tools)) throw new TypeError("tools must be an object that names each tool: { weather }");
  return Object.entries(tools).map(([name, { description, inputSchema }]) => ({
    name,
    description,
    inputSchema,
  }));
}

export function findTool(tools: Tools, name: string): Tool | undefined {
  return Object.hasOwn(tools, name) ? tools[name] : undefined;
}

export async function runTool(
  tool: Tool,
  context: ToolContext,
): Promise<{ output: string } | { error: string }> {
  try {
    const value = await tool.run(context);
    return { output: cut(typeof value === "string" ? value : JSON.stringify(value ?? null)) };
  } catch (error) {
    return { error: cut(error instanceof Error ? error.message : String(error)) || "the tool failed" };
  }
}

function cut(text: string): string {
  if (text.length <= MAX_RESULT_CHARS) return text;
  const half = MAX_RESULT_CHARS / 2;
  return `${text.slice(0, half)}\n[cut]\n${text.slice(-half)}`;
}
