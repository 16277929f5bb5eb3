// The agents and the steps that the tests of conversations share.
import { serve, type Session, type Site, type Tenant, until, type Visitor } from "./site.js";

export function serveConversations(): Site {
  const site = serve(`agents.lead = { model = "local/scripted", subagents = ["middle"] }
    agents.middle = { model = "local/scripted", subagents = ["default"] }
    agents.hardy = { model = "local/scripted", fallback_models = ["local/spare"] }
    agents.guided = { model = "local/scripted", system = "Be <brief>." }
    providers.local.models.spare.price = { input = 30.0, output = 150.0 }`);
  site.model.reportsUsage = true;
  return site;
}

export const REFUND = { call: "refund", with: { order: 7 } };

export const listed = (visitor: Visitor): Promise<(string | undefined)[]> =>
  visitor.page.locator("tbody tr").evaluateAll((rows) => rows.map((row) => row.dataset.key));
export const said = (visitor: Visitor): Promise<string[]> =>
  visitor.page.locator("#transcript :is(.said, .prose)").allInnerTexts();
export const answers = (visitor: Visitor, text: string): Promise<void> =>
  visitor.page.locator(".assistant .prose", { hasText: text }).first().waitFor();
export const stands = (visitor: Visitor, text: string): Promise<void> =>
  visitor.page.locator("#standing", { hasText: text }).waitFor();

export async function send(visitor: Visitor, text: string, button = "Send"): Promise<void> {
  await visitor.field("Message").fill(text);
  await visitor.button(button).click();
  await until(async () => (await visitor.field("Message").inputValue()) === "");
}

/** A session, and someone who is watching it. */
export async function watch(
  tenant: Tenant,
  options: Parameters<Tenant["api"]["session"]>[0] = {},
): Promise<{ session: Session; visitor: Visitor }> {
  const session = await tenant.api.session(options);
  return { session, visitor: await tenant.visit(`/sessions/${encodeURIComponent(session.id)}`) };
}
