// The agents and the allowance that the tests of the inbox, agents, spending and schedules share.
import { serve, type Site } from "./site.js";

export function serveOperations(): Site {
  return serve(`providers.local.models.free = {}
    agents.hasty = { model = "local/scripted", tools = ["refund"], request_timeout = "200ms" }
    agents.free = { model = "local/free", description = "Has no price" }`);
}

export const REFUSALS = { allow: [/status of 40[0349]/] };
