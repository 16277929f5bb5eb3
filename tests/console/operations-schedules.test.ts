// Schedules are made, changed and run.
import assert from "node:assert/strict";
import { test } from "node:test";
import { REFUSALS, serveOperations } from "./operations.js";
import { collect, LIMIT, SessionStatus, until } from "./site.js";

const site = serveOperations();

/** Months away, so that nothing fires by itself and takes a scripted reply. */
const month = ((new Date().getUTCMonth() + 6) % 12) + 1;
const cron = `0 0 1 ${month} *`;

test("one is made, run, paused, resumed and deleted", LIMIT, async (t) => {
  const tenant = await site.tenant(t);
  const visitor = await tenant.visit("/schedules", REFUSALS);
  await visitor.sees("No schedules");
  await visitor.link("New schedule").click();
  await visitor.field("Name").fill("digest");
  await visitor.page.locator("[name=prompt]").fill("Sum up");
  await visitor.field("Cron expression").fill("daily");
  await visitor.button("Create the schedule").click();
  await visitor.sees("An expression has five fields");
  await visitor.field("Cron expression").fill(`30 9 1 ${month} *`);
  await visitor.field("Time zone").fill("Asia/Tokyo");
  await visitor.page.locator("[name=subject]").fill("ada ");
  await visitor.button("Create the schedule").click();
  await visitor.sees("It has not fired yet.");
  const ending = `-${String(month).padStart(2, "0")}-01T00:30:00Z`;
  assert.equal(await visitor.page.locator(`time[datetime$="${ending}"]`).count(), 5);

  await visitor.page.goto("/schedules");
  await visitor.button("Run now").click();
  await visitor.sees("Answered");
  await visitor.button("Pause").click();
  await visitor.button("Resume").waitFor();
  assert.ok((await tenant.api.getSchedule("digest")).paused);
  await visitor.button("Resume").click();
  await visitor.button("Pause").waitFor();
  await visitor.link("digest").click();
  await visitor.button("Delete").click();
  await visitor.confirm();
  await visitor.sees("No schedules");
  assert.deepEqual(
    (await collect(tenant.api.sessions())).map(({ subject }) => subject),
    ["ada"],
  );
});

test("an edit keeps what the form has no field for, and a name is not taken twice", LIMIT, async (t) => {
  const tenant = await site.tenant(t);
  const newSession = { labels: { team: "a" }, context: { token: "b" }, instructions: "Be brief." };
  const definition = { text: "\nOld", cron, outputSchema: { type: "object" }, newSession };
  const before = await tenant.api.putSchedule("digest", definition);
  const visitor = await tenant.visit("/schedules/digest/edit", REFUSALS);
  await visitor.field("Once").check();
  await visitor.field("Date and time").fill("2099-01-31T09:00");
  await visitor.field("Time zone").fill("Europe/Berlin");
  await visitor.button("Save").click();
  await visitor.sees("The schedule was saved.");
  const after = await tenant.api.getSchedule("digest");
  assert.deepEqual([after.prompt, after.target], [before.prompt, before.target]);
  assert.equal(Number(after.nextTimes[0]?.seconds) * 1000, Date.parse("2099-01-31T08:00Z"));

  await visitor.page.goto("/new-schedule");
  await visitor.field("Name").fill("digest");
  await visitor.page.locator("[name=prompt]").fill("Other");
  await visitor.button("Create the schedule").click();
  await visitor.sees("There is already a schedule named digest.");
});

test("a save is refused after someone else's edit, and not after a run or a pause", LIMIT, async (t) => {
  const tenant = await site.tenant(t);
  await tenant.api.putSchedule("digest", { text: "Old", cron });
  const visitor = await tenant.visit("/schedules/digest/edit", REFUSALS);
  await tenant.api.putSchedule("digest", { text: "Theirs", cron });
  await visitor.field("Cron expression").fill("0 0 2 2 *");
  await visitor.button("Save").click();
  await visitor.sees("Someone else has changed this schedule");
  assert.equal((await tenant.api.getSchedule("digest")).prompt?.text, "Theirs");

  await visitor.page.reload();
  await tenant.api.runSchedule("digest");
  await tenant.api.pauseSchedule("digest");
  await visitor.field("Cron expression").fill("0 0 2 2 *");
  await visitor.button("Save").click();
  await visitor.sees("The schedule was saved.");
  // Or the run could take a reply that is scripted for the next test.
  await until(async () => (await collect(tenant.api.sessions()))[0]?.status === SessionStatus.IDLE);
});

test("a run that is skipped says why, and can be tried again", LIMIT, async (t) => {
  const tenant = await site.tenant(t);
  site.model.script([{ call: "refund", with: {} }]);
  await tenant.api.putSchedule("digest", { text: "Go", cron });
  await tenant.api.runSchedule("digest");
  const visitor = await tenant.visit("/schedules/digest", REFUSALS);
  await visitor.button("Run now").click();
  await visitor.sees("It did not run: its last run is still going.");
  await visitor.sees("The run before was still going.");
  await visitor.picture("schedule-skipped");

  const session = tenant.api.attach((await collect(tenant.api.sessions()))[0]?.id ?? "");
  await session.interrupt();
  await until(async () => (await session.get()).status === SessionStatus.IDLE);
  await visitor.button("Run now").click();
  await visitor.sees("digest has started.");
});
