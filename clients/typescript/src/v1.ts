// The generated messages, enums and services.
export * from "./gen/rewake/v1/admission_pb.js";
export * from "./gen/rewake/v1/agent_pb.js";
export * from "./gen/rewake/v1/budget_pb.js";
export * from "./gen/rewake/v1/error_pb.js";
export * from "./gen/rewake/v1/event_pb.js";
export * from "./gen/rewake/v1/feed_pb.js";
export * from "./gen/rewake/v1/message_pb.js";
export * from "./gen/rewake/v1/overview_pb.js";
export * from "./gen/rewake/v1/recovery_pb.js";
export * from "./gen/rewake/v1/request_pb.js";
export * from "./gen/rewake/v1/schedule_pb.js";
export * from "./gen/rewake/v1/session_pb.js";
export * from "./gen/rewake/v1/worker_pb.js";
