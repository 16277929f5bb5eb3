import type { StandardJSONSchemaV1, StandardSchemaV1 } from "@standard-schema/spec";

type Standard<T> = StandardSchemaV1<unknown, T> & StandardJSONSchemaV1<unknown, T>;

/** A schema of a library that implements Standard JSON Schema, such as Zod, or a plain JSON Schema. */
export type Schema<T = unknown> = Standard<T> | { [keyword: string]: unknown; "~standard"?: undefined };

export function schemaText(schema: Schema): string {
  const standard = schema["~standard"];
  if (standard && !(standard as Partial<typeof standard>).jsonSchema) {
    throw new TypeError("this schema cannot be written as JSON Schema: pass a plain JSON Schema instead");
  }
  return JSON.stringify(standard ? standard.jsonSchema.input({ target: "draft-2020-12" }) : schema);
}

/** Rewake has checked the JSON Schema. The library adds its defaults, refinements and transforms. */
export async function parse<T>(schema: Schema<T>, json: string): Promise<T> {
  const value: unknown = JSON.parse(json);
  const standard = schema["~standard"];
  if (!standard) return value as T;
  const result = await standard.validate(value);
  if (!result.issues) return result.value;
  const issues = result.issues.map(({ path = [], message }) => {
    const keys = path.map((step) => String(typeof step === "object" ? step.key : step));
    return keys.length > 0 ? `${keys.join(".")}: ${message}` : message;
  });
  throw new TypeError(issues.join("; "));
}
