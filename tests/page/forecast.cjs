// A tag that is about to run out has an alarm in a node's first minute, above one that is idle and more used.
const assert = require("node:assert/strict");
const { setTimeout: sleep } = require("node:timers/promises");
const { look, open, row, scenario, server, shows, verdictIs } = require("./harness.cjs");

async function makeTraffic() {
  for (; ; await sleep(100)) await server("INCRBY busy 100");
}

scenario(async () => {
  await server("TAG CREATE idle max 1000");
  await server("SET idle 800");
  await server("TAG CREATE busy max 200000");
  makeTraffic();
  const page = await open();
  await verdictIs(page, "✖", "1 critical alarm, 1 warning");
  await shows(page.locator("#alarms h3"), "Critical busy nears its end | Warning idle nears its end");
  await shows(page.locator(".alarm").first(), /it has used [1-6]?\d% of its IDs, and ends in \d+ minutes/);

  // Both figures are rounded.
  const [, rate, reserve, seconds] = (await row(page, "busy").innerText())
    .replace(/([\d.]+)K/g, (_, thousands) => String(1000 * thousands))
    .match(/([\d.]+)\/s\s+([\d.]+) IDs\s+lasts (\d+) s/);
  assert.ok(Math.abs(reserve / rate - seconds) < 1, `${rate}, ${reserve}, ${seconds}`);
  await look(page, "ends-soon");
});
