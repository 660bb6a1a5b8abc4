// A member at its end has an alarm, and the filter reaches every tag and member.
const assert = require("node:assert/strict");
const { look, open, row, scenario, server, shows, verdictIs } = require("./harness.cjs");

scenario(async () => {
  // A period in the future can't end during the test.
  assert.equal(await server("TAG CREATE shop: kind family period day digits 2 start 2800122601"), "OK");
  await server("INCRBY shop:7 99");
  assert.match(await server("INCR shop:7"), /^-EXHAUSTED/);
  await server("start the node");
  const page = await open();
  await verdictIs(page, "✖", "1 critical alarm");
  await shows(page.locator(".alarm"), /^Critical shop:7 is exhausted .* ends at 2800-12-27T00:00:00\.000Z/);
  await shows(row(page, "shop:"), /^shop: Exhausted .* One for each member .* next at 2800-12-27 00:00 UTC$/);
  await look(page, "member-exhausted");

  const [filter, names] = [page.getByRole("searchbox"), page.locator("tbody th a")];
  assert.equal(await server("TAG CREATE x"), "OK");
  await filter.fill("x");
  await shows(names, /^x \| a-shop:7-x0 \| /);
  await shows(page.locator("#shown"), /Showing 100: that very name first/);
  await filter.fill("shop:7");
  await shows(page.locator("#tags .member"), "Open the member shop:7.");
  assert.equal(await names.count(), 100);
  await look(page, "member-among-tags");

  const own = await open("seven");
  await verdictIs(own, "✖", "1 critical alarm");
  await own.getByRole("searchbox").fill("shop:7");
  await own.locator("#tags .member a").click();
  await shows(own.locator("#detail"), /shop:7 Exhausted member of shop: .* None left/);
  assert.doesNotMatch(await own.locator("#detail").innerText(), /whole family|IDs issued|had to wait|\/s/);
  await look(own, "own-member");
});
