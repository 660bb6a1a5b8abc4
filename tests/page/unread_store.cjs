// A node whose store has been down since its start doesn't claim that there are no tags.
const assert = require("node:assert/strict");
const { look, open, scenario, shows } = require("./harness.cjs");

scenario(async () => {
  const page = await open();
  await shows(page.locator("#tags h3"), "The tags are not known yet");
  await shows(page.locator("#verdict"), /critical alarms Among the tags that are known so far and 1 store/);
  assert.doesNotMatch(await page.locator("main").innerText(), /No tags|TAG CREATE/);
  await look(page, "unread-store");
  await page.getByRole("searchbox").fill("order");
  await shows(page.locator("#tags .empty"), /It may be in a store that has not answered/);
});
