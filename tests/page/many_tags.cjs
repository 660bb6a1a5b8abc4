// Thousands of tags: their order, the filter, and what the reader holds while the page changes.
const assert = require("node:assert/strict");
const { setTimeout: sleep } = require("node:timers/promises");
const { eventually, look, open, polls, row, scenario, server, shows, texts } = require("./harness.cjs");

/** Draws from three tags, in waves, until the scenario ends. */
async function makeTraffic() {
  for (; ; await sleep(50)) {
    const wave = Math.sin(Date.now() / 4000) + 1.5;
    await server(`INCRBY order ${Math.round(2000 * wave)}`);
    await server(`NEXTIDS message ${Math.round(100 / wave)}`);
    await server("NEXTID receipt");
  }
}

scenario(async () => {
  await server("SET invoice 870000");
  makeTraffic();
  const page = await open("eye");
  const [names, filter, shown] = [page.locator("tbody th a"), page.getByRole("searchbox"), page.locator("#shown")];
  const points = async () => (await row(page, "order").locator("polyline").getAttribute("points")).split(" ").length;

  await shows(names, /^invoice \| order \| message \| receipt \| Tenant:0000 \| /);
  await shows(shown, "3,004 tags. Showing 100: those with alarms first, then the busiest.");
  assert.equal(await names.count(), 100);
  if (process.env.SCREENSHOT) {
    await polls(page, 60);
    await page.setViewportSize({ width: 1180, height: 752 });
    await page.screenshot({ path: process.env.SCREENSHOT });
  }
  await look(page, "thousands");

  await eventually(async () => assert.ok((await points()) >= 5));
  await filter.fill(" tENANT:2999 ");
  await shows(names, "Tenant:2999");
  await shows(page.locator("[role=status]"), "1 of 3,004 tags matches.");
  await shows(page.locator("#alarms h3"), "Warning invoice nears its end");
  assert.equal(new URL(page.url()).hash, "#filter=tENANT%3A2999");
  await filter.fill("<b>nothing");
  await shows(page.locator("#tags h3"), "No tag's name contains “<b>nothing”");
  await look(page, "no-match");
  await page.getByRole("button", { name: "Clear the filter" }).click();
  assert.ok((await points()) >= 5, "the plot has lost its past");

  await row(page, "order").getByRole("link").click();
  await shows(page.locator("#detail .axis"), /^1 min ago peak [\d.]+K?\/s now$/);
  await look(page, "detail-busy");
  await page.goBack();

  // A running figure holds still while it is selected, and the rest goes on.
  const selected = () => page.evaluate(() => getSelection().toString());
  const nextId = row(page, "order").locator(".next .value");
  await nextId.dblclick({ position: { x: 5, y: 10 } });
  const id = await selected();
  assert.match(id, /^\d+$/);
  const receipt = await row(page, "receipt").locator(".next").innerText();
  await polls(page, 2);
  assert.equal(await selected(), id);
  assert.notEqual(await row(page, "receipt").locator(".next").innerText(), receipt);
  await shows(page.locator("#notice"), "Selected text is not updated.");
  await page.locator("h1").click();
  await eventually(async () => assert.ok(BigInt(await nextId.innerText()) > BigInt(id)));

  // A row keeps its selection or its focus when it moves up, and when another passes it.
  const raiseWarning = async (tag) => assert.equal(await server(`TAG ADVANCE ${tag} 8000000000000000`), "OK");
  await row(page, "Tenant:0050").getByRole("link").selectText();
  await raiseWarning("Tenant:0050");
  await shows(names, /^Tenant:0050 \| invoice \| order \| /);
  assert.equal(await selected(), "Tenant:0050");
  await page.locator("h1").click();
  await row(page, "Tenant:0060").getByRole("link").focus();
  await raiseWarning("Tenant:0060");
  await shows(names, /^Tenant:0050 \| Tenant:0060 \| invoice \| /);
  await raiseWarning("Tenant:0040");
  await shows(names, /^Tenant:0040 \| Tenant:0050 \| Tenant:0060 \| /);
  assert.deepEqual(await texts(page.locator(":focus")), ["Tenant:0060"]);
});
