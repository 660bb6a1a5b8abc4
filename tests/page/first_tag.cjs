// An empty server says how to make the first tag, and its commands work.
const assert = require("node:assert/strict");
const { copy, look, open, row, scenario, server, shows, verdictIs } = require("./harness.cjs");

scenario(async () => {
  const page = await open();
  await verdictIs(page, "✓", "All is well");
  await shows(page.locator("#tags h3"), "No tags yet");
  await shows(page.locator("#stores li"), /^default Up Kind sled Format 3 /);
  await look(page, "empty");

  const buttons = page.getByRole("button", { name: /^Copy/ });
  const [create, draw] = [await copy(page, buttons.first()), await copy(page, buttons.last())];
  assert.equal(await server(create), "OK");
  assert.equal(await server(draw), "1");
  await shows(row(page, "order").locator(".next"), /^2 max \d{16}$/);
  await shows(page.locator("#verdict"), /^All is well No alarms among 1 tag and 1 store/);
  assert.equal(await page.locator(".alarm").count(), 0);
  await look(page, "healthy");
});
