// Each kind of tag in its row and in its own view, by keyboard and by URL. Names stay text.
const assert = require("node:assert/strict");
const { eventually, look, open, polls, row, scenario, server, shows } = require("./harness.cjs");

const MARKUP = "<img/src=x/onerror=alert(1)>&tag=#%41+订单";
const LONG = "W".repeat(120);

scenario(async () => {
  for (const [name, settings] of [
    ["ledger", "order strict start 9007199254740993"],
    ["seq:", "kind family"],
    ["receipt", "period day digits 4"],
    ["message", "kind snowflake"],
    ["burst", "max 1000000"],
    [MARKUP, "max 100"],
    [LONG, "max 100"],
  ]) {
    assert.equal(await server(`TAG CREATE ${name} ${settings}`), "OK");
  }
  for (const draw of [
    "NEXTID ledger",
    "NEXTID seq:a",
    "NEXTID receipt",
    "NEXTID message",
    "INCRBY burst 5000",
    `INCRBY ${MARKUP} 80`,
    `INCRBY ${LONG} 100`,
  ]) {
    assert.match(await server(draw), /^"?\d+"?$/);
  }

  const page = await open();
  // A JavaScript number would round this ID.
  await shows(row(page, "ledger"), /^ledger segment · strict .* Keeps none 9007199254740994 /);
  await shows(row(page, "seq:"), /^seq: family · strict .* Keeps none One for each member .* No forecast$/);
  await shows(row(page, "receipt"), /^receipt segment · strict · daily .* 20\d{6}000[12] .* Starts anew each day$/);
  await shows(row(page, "message"), /^message snowflake .* From the clock .* in \d+ years \d{4}-\d\d-\d\d$/);
  await shows(row(page, "burst"), /^burst segment .* 5001 max 1000000 0.5% Too early to say$/);
  await look(page, "kinds");

  const focused = () => page.evaluate(() => `${document.activeElement.tagName} ${document.activeElement.textContent}`);
  const fact = (label) =>
    page
      .locator("#detail dl div")
      .filter({ has: page.getByText(label, { exact: true }) })
      .locator("dd");
  await page.getByRole("searchbox").focus();
  for (let presses = 0; presses < 10 && (await focused()) !== "A burst"; presses += 1) await page.keyboard.press("Tab");
  await page.keyboard.press("Enter");
  await shows(fact("max"), "1000000");
  await shows(fact("IDs issued since the node started"), "5,000");
  assert.equal(new URL(page.url()).hash, "#tag=burst");
  assert.match(await page.title(), / · burst · nextid /);
  assert.equal(await server("TAG ALTER burst max 2000000"), "OK");
  await shows(fact("max"), "2000000");
  assert.equal(await focused(), "H2 burst");
  await page.keyboard.press("Escape");
  await eventually(async () => assert.equal(await focused(), "A burst"));

  await row(page, "message").getByRole("link").click();
  await shows(fact("Worker number"), /^\d+$/);
  await look(page, "detail-snowflake");
  await page.goBack();

  await page.getByRole("searchbox").fill("seq:a");
  await page.getByRole("link", { name: "seq:a" }).click();
  await shows(page.locator("#detail"), /seq:a No alarm of its own member of seq: Next ID 2 /);
  await look(page, "detail-member");
  await page.keyboard.press("Escape");
  await page.getByRole("button", { name: "Clear the filter" }).click();

  await row(page, LONG).getByRole("link").click();
  await shows(page.locator("#detail .alarm h3"), `Critical ${LONG} is exhausted`);
  await look(page, "detail-long-name");
  await page.getByRole("link", { name: "All tags and alarms" }).click();

  await row(page, MARKUP).getByRole("link").click();
  await page.reload();
  await shows(page.locator("#detail h2"), MARKUP);
  await shows(fact("max"), "100");
  await polls(page, 1);
  assert.equal(await page.locator("img").count(), 0);

  assert.equal(await server(`TAG DROP ${MARKUP}`), "OK");
  await shows(page.locator("#detail h3"), "No such tag");

  // To look at a name is no first use.
  await page.goto(page.url().replace(/#.*/, "#tag=typo"));
  await shows(page.locator("#detail"), /typo No such tag/);
  assert.equal(await server("EXISTS typo"), "0");
});
