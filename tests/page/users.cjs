// Users see only their own tags, and a refused user is not told of an outage.
const assert = require("node:assert/strict");
const { look, open, polls, scenario, server, shows, verdictIs } = require("./harness.cjs");

const failedLogins = async () => Number(await server("count failed logins"));

scenario(async () => {
  await server("INCRBY secret 10");
  const admin = await open();
  await verdictIs(admin, "✖", "1 critical alarm");

  const stranger = await open("stranger");
  await shows(stranger.locator("#tags h3"), "No tags that stranger may see");
  await stranger.close();

  const page = await open("app", "#tag=secret");
  await shows(page.locator("#detail .empty"), /^No such tag .* that app may see/);
  await look(page, "not-my-tag");
  await page.keyboard.press("Escape");
  await shows(page.locator("tbody th a"), "order");
  await verdictIs(page, "✓", "All is well");
  assert.doesNotMatch(await page.content(), /secret/);

  const refusal = page.waitForResponse((response) => response.status() === 401);
  await server("change app's password");
  // With a challenge, a browser would hold the request and ask for a password, and the node would seem to hang.
  assert.equal(await (await refusal).headerValue("WWW-Authenticate"), null);
  await verdictIs(page, "?", "Sign in again");
  await shows(page.locator("#notice"), /^Not live/);
  await look(page, "password-changed");
  const retries = [];
  page.on("request", (request) => request.url().includes("status.json") && retries.push(request.url()));
  await page.getByRole("searchbox").fill("o");
  // The other page's polls measure the time in which this one would have asked again.
  await polls(admin, 3);
  assert.deepEqual(retries, []);
  assert.equal(await failedLogins(), 1);

  await page.context().setHTTPCredentials({ username: "app", password: "new" });
  await page.getByRole("button", { name: "Sign in" }).click();
  await verdictIs(page, "✓", "All is well");

  // A node gives 403 only to other machines, so the browser stands in for it.
  let requests = 0;
  await page.route(/status\.json/, (route) => {
    requests += 1;
    return route.fulfill({ status: 403, contentType: "text/plain", body: "DENIED nextid is in protected mode" });
  });
  await verdictIs(page, "?", "No permission");
  await shows(page.locator("#verdict samp"), "HTTP 403 DENIED nextid is in protected mode");
  await look(page, "no-permission");
  await polls(admin, 2);
  assert.equal(requests, 1);
});
