import { timestampFromDate } from "@bufbuild/protobuf/wkt";
import { schemaText } from "./schema.js";
import type { Fields, PromptOptions } from "./session.js";
import type { ScheduleSchema, SessionTemplateSchema } from "./v1.js";

export interface ScheduleDefinition extends Pick<
  PromptOptions<unknown>,
  "files" | "outputSchema" | "agentMentions" | "skills"
> {
  /** The prompt. Its `files` must be references. */
  text: string;
  /** Five fields, or six with seconds first. Either this or `time` is required. */
  cron?: string;
  /** The IANA zone of `cron`. The default is UTC. */
  timeZone?: string;
  /** Fires once. */
  time?: Date;
  /** A session that exists. Without it, each firing makes a new one. */
  sessionId?: string;
  /** What those new sessions are created with. */
  newSession?: Fields<typeof SessionTemplateSchema>;
  /** Fires even while the last run is still going. */
  allowOverlap?: boolean;
}

export function scheduleOf(name: string, definition: ScheduleDefinition): Fields<typeof ScheduleSchema> {
  const { text, files, outputSchema, agentMentions, skills, timeZone, allowOverlap } = definition;
  const prompt = {
    text,
    files,
    agentMentions,
    skills,
    outputSchema: outputSchema && schemaText(outputSchema),
  };
  return { name, when: when(definition), timeZone, prompt, target: target(definition), allowOverlap };
}

function when({ cron, time }: ScheduleDefinition) {
  if (cron !== undefined && time === undefined) return { case: "cron", value: cron } as const;
  if (cron !== undefined || time === undefined) throw new TypeError("a schedule needs either cron or time");
  if (!(time instanceof Date) || Number.isNaN(time.getTime()))
    throw new TypeError("time must be a valid Date");
  return { case: "time", value: timestampFromDate(time) } as const;
}

function target({ sessionId, newSession }: ScheduleDefinition) {
  if (sessionId === undefined) return newSession && ({ case: "newSession", value: newSession } as const);
  if (newSession) throw new TypeError("a schedule takes sessionId or newSession, and not both");
  return { case: "sessionId", value: sessionId } as const;
}
