// An empty server says how to connect and get the first ID, with commands that work for that user.
const assert = require("node:assert/strict");
const { execSync } = require("node:child_process");
const { copy, look, open, row, scenario, server, shows, verdictIs } = require("./harness.cjs");

/** Copies the page's commands, runs the first in a shell, and types the rest into it. Returns the replies. */
async function followSteps(page, password) {
  const lines = [];
  for (const button of await page.getByRole("button", { name: /^Copy/ }).all()) lines.push(await copy(page, button));
  const input = [password, ...lines.slice(1), ""].join("\n");
  return execSync(lines[0], { input, encoding: "utf8", timeout: 60000 });
}

scenario(async () => {
  const page = await open();
  await verdictIs(page, "✓", "All is well");
  await shows(page.locator("#tags h3"), "No tags yet");
  await shows(page.locator("#stores li"), /^default Up Kind sled Format 3 /);
  await look(page, "empty");

  const advice = { eye: "No tags yet", app: "No tags that app may see" };
  for (const [user, heading] of Object.entries(advice)) {
    const other = await open(user);
    await shows(other.locator("#tags .empty"), new RegExp(`^${heading} .* An admin can make one`));
    assert.equal(await other.locator(".command").count(), 0);
    await other.close();
  }
  const stranger = await open("stranger");
  await shows(stranger.locator("#tags code"), /--user stranger --askpass \| NEXTID other$/);
  assert.equal(await followSteps(stranger, "stranger"), "1\n");
  assert.equal(await server("TAG DROP other"), "OK");
  await shows(stranger.locator("#tags .empty"), /An admin can make one/);
  await stranger.close();

  await shows(page.locator("#tags code"), /^redis-cli -h 127.0.0.1 -p \d+ .* \| TAG CREATE order \| NEXTID order$/);
  assert.equal(await followSteps(page, "default"), "OK\n1\n");
  await shows(row(page, "order").locator(".next"), /^2 max \d{16}$/);
  await shows(page.locator("#verdict"), /^All is well No alarms among 1 tag and 1 store/);
  assert.equal(await page.locator(".alarm").count(), 0);
  await look(page, "healthy");
});
