// Drives the status page for tests/server/page.rs. Playwright is found through NODE_PATH.
const assert = require("node:assert/strict");
const { execSync } = require("node:child_process");
const { chromium } = require("playwright-core");

async function check(url, page) {
  const trouble = [];
  page.on("dialog", (dialog) => trouble.push(`dialog: ${dialog.message()}`));
  page.on("pageerror", (error) => trouble.push(String(error)));
  page.on("request", (request) => request.url().startsWith(url) || trouble.push(request.url()));
  await page.goto(url);

  const rows = page.locator("#tags tr");
  const plot = rows.filter({ hasText: "order" }).locator("polyline");
  const points = process.env.SCREENSHOT ? 60 : 3;
  while ((await plot.getAttribute("points")).split(" ").length < points) await page.waitForResponse(/status.json/);
  assert.equal(await rows.count(), 100);
  assert.match(await page.locator("#shown").textContent(), /^100 of 3,004/);
  assert.match(await page.locator("#warnings").textContent(), /^invoice: the tag nears its end/);
  assert.match(await rows.first().textContent(), /^invoice/);
  assert.match(await rows.filter({ hasText: "order" }).textContent(), /^ordersegment[\d.]+K/);
  assert.match(await page.locator("#stores").textContent(), /^defaultup/);
  if (process.env.SCREENSHOT) await page.screenshot({ path: process.env.SCREENSHOT });

  for (const name of ["tenant:2999", "<script>alert(1)</script>"]) {
    await page.locator("#filter").fill(name);
    await page.locator("#tags tr:only-child td:first-child", { hasText: name }).waitFor();
  }
  assert.equal(await page.locator("body script").count(), 0);
  assert.deepEqual(trouble, []);
}

(async () => {
  const executablePath = execSync("command -v chromium", { encoding: "utf8" }).trim();
  const browser = await chromium.launch({ executablePath, args: ["--disable-gpu", "--disable-quic"] });
  try {
    const options = { httpCredentials: { username: "default", password: "p" }, viewport: { width: 1180, height: 620 } };
    await check(process.argv[2], await browser.newPage(options));
    console.log("ok");
  } finally {
    await browser.close();
  }
})();
