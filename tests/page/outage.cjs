// The node dies, comes back, and hangs. Old figures never look live.
const assert = require("node:assert/strict");
const { look, open, row, scenario, server, shows, verdictIs } = require("./harness.cjs");

scenario(async () => {
  await server("INCRBY order 41");
  const page = await open();
  const notice = page.locator("#notice");
  const colour = () =>
    row(page, "order")
      .locator(".next .value")
      .evaluate((figure) => getComputedStyle(figure).color);
  await shows(row(page, "order").locator(".next .value"), "42");
  const liveColour = await colour();

  await server("kill the node");
  await verdictIs(page, "✖", "No answer from this node");
  await shows(notice, /^Not live: these figures are \d+ s old, from \d\d:\d\d:\d\d UTC\.$/);
  await shows(notice, /are ([3-9]|\d\d+) s old/);
  await shows(row(page, "order").locator(".next .value"), "42");
  await shows(page.locator("#stores h3"), "default Was up");
  assert.notEqual(await colour(), liveColour);
  assert.doesNotMatch(await page.locator("header").innerText(), /up \d|connection/);
  await look(page, "node-gone");

  await server("start the node");
  await verdictIs(page, "✓", "All is well");
  await shows(notice, "");
  assert.equal(await colour(), liveColour);

  await server("freeze the node");
  await verdictIs(page, "✖", "No answer from this node");
  await shows(notice, /^Not live/);
  await server("thaw the node");
  await verdictIs(page, "✓", "All is well");

  // The browser stands in for a proxy here.
  await page.route(/status\.json/, (route) =>
    route.fulfill({ status: 502, contentType: "text/html", body: "<h1>Sorry</h1>" }),
  );
  await verdictIs(page, "✖", "No figures from this node");
  await shows(page.locator("#verdict samp"), "HTTP 502 Bad Gateway");
  await page.unrouteAll();
  await verdictIs(page, "✓", "All is well");
});
