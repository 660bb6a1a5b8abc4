// Alarms come by severity, say what is wrong and what to do, and go when that is done.
const assert = require("node:assert/strict");
const { copy, look, open, polls, row, scenario, server, shows, typed, verdictIs } = require("./harness.cjs");

scenario(async () => {
  const page = await open();
  const headings = page.locator("#alarms h3");
  await verdictIs(page, "✓", "All is well");
  await page.locator("[role=status]").evaluate((region) => {
    window.announcements = [];
    new MutationObserver(() => announcements.push(region.textContent)).observe(region, {
      childList: true,
      subtree: true,
      characterData: true,
    });
  });

  await server("TAG CREATE invoice max 1000");
  await server("INCRBY invoice 900");
  await verdictIs(page, "▲", "1 warning");
  await shows(headings, "Warning invoice nears its end");
  await shows(row(page, "invoice"), /^invoice Near its end .* 901 max 1000 90% /);
  await look(page, "warning");

  // By name and by age it would come second.
  await server("TAG CREATE voucher max 10");
  await server("INCRBY voucher 10");
  await verdictIs(page, "✖", "1 critical alarm, 1 warning");
  await shows(headings, "Critical voucher is exhausted | Warning invoice nears its end");
  await shows(page.locator("tbody tr").first(), /^voucher Exhausted .* None left max 10 100% Has ended$/);
  const [exhausted, nearing] = await page.locator(".alarm").all();
  assert.doesNotMatch(await exhausted.innerText(), /near/i);
  assert.doesNotMatch(await nearing.innerText(), /exhausted/i);
  await shows(page.locator(".alarm .action p"), /^What to do: \w.+ \| What to do: \w.+$/);
  await look(page, "critical");

  // Screen readers hear of each new verdict once, and nothing of running figures.
  await server("NEXTID invoice");
  await polls(page, 2);
  assert.deepEqual(await page.evaluate(() => announcements), ["1 warning", "1 critical alarm, 1 warning"]);
  assert.equal(await page.locator("[role=status], [role=alert], [aria-live]").count(), 1);

  const command = await copy(page, exhausted.getByRole("button"));
  assert.equal(command, 'TAG ALTER "voucher" max <id>');
  assert.equal(await server(typed(command, 1000000)), "OK");
  await verdictIs(page, "▲", "1 warning");

  // More alarms than the node sends.
  for (let number = 10; number < 70; number += 1) {
    await server(`TAG CREATE small${number} max 1`);
    await server(`NEXTID small${number}`);
  }
  await verdictIs(page, "✖", "60 critical alarms, 1 warning");
  assert.equal(await headings.count(), 5);
  await look(page, "many-alarms");
  await page.getByRole("button", { name: "Show 45 more" }).click();
  await shows(page.locator(".more"), "Show fewer The 50 most pressing of 61 alarms.");
  assert.equal(await headings.count(), 50);
  await row(page, "invoice").getByRole("link").click();
  await shows(page.locator("#detail .alarm"), /90%/);
});
