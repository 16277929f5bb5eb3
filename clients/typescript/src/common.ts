export { Code } from "@connectrpc/connect";
export type { BatchOptions, BatchPrompt, BatchResult } from "./batch.js";
export type {
  BudgetKey,
  BudgetLimits,
  Conditional,
  FirstPromptOptions,
  SessionOptions,
  TokenOptions,
} from "./client.js";
export type { Abortable, CallOptions, ConnectionOptions } from "./connection.js";
export type { TokenCallback } from "./credentials.js";
export { BudgetError, CallError, ReplyNeededError, RewakeError, TurnError } from "./errors.js";
export type { Feed, FeedQuery } from "./feed.js";
export type { Answer, Approval, Decline, Handlers, Reply, RequestContext } from "./requests.js";
export type { ScheduleDefinition } from "./schedules.js";
export type { Schema } from "./schema.js";
export type { Idempotent, PromptOptions, RegenerateOptions, Session, SessionTree } from "./session.js";
export { tool, type Tool, type ToolContext, type ToolOptions, type Tools } from "./tools.js";
export { type Entry, type PendingInput, Transcript } from "./transcript.js";
export type { Turn, TurnResult, TurnUpdate } from "./turn.js";
export {
  BudgetPeriod,
  BudgetScope,
  Delivery,
  ErasureState,
  ErrorReason,
  FiringResult,
  InputState,
  NoticeKind,
  Outcome,
  RequestKind,
  RequestState,
  SessionStatus,
  Source,
  UsageGrouping,
  WaitReason,
} from "./v1.js";
export type { Firing, Notice, Request, Schedule } from "./v1.js";
export type { SessionUpdate, WatchOptions } from "./view.js";
