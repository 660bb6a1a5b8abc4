// What the scenarios share. tests/server/page.rs runs each scenario, with the page's URL as its
// argument. Playwright is found through NODE_PATH.
const assert = require("node:assert/strict");
const { execSync } = require("node:child_process");
const readline = require("node:readline");
const { setTimeout: sleep } = require("node:timers/promises");
const { chromium } = require("playwright-core");

const PATIENCE_MS = 60000;
const WIDE = { width: 1280, height: 800 };
const PHONE = { width: 320, height: 640 };

const url = process.argv[2];
const replies = readline.createInterface({ input: process.stdin })[Symbol.asyncIterator]();
const faults = [];
let browser;

/** Sends a command to the node, or asks the Rust test for one of its steps. Returns the reply. */
async function server(request) {
  console.log(request);
  const { value } = await replies.next();
  assert.notEqual(value, undefined, "the Rust test has ended");
  return value;
}

/** Waits until `check` stops throwing. */
async function eventually(check) {
  for (const deadline = Date.now() + PATIENCE_MS; ; await sleep(50)) {
    try {
      return await check();
    } catch (error) {
      if (Date.now() > deadline) throw error;
    }
  }
}

/** The visible text of each element, on one line. */
async function texts(locator) {
  return (await locator.allInnerTexts()).map((text) => text.replace(/\s+/g, " ").trim());
}

/** Waits until the elements' texts, with " | " between them, match a pattern or equal a string. */
function shows(locator, expected) {
  const compare = expected instanceof RegExp ? assert.match : assert.equal;
  return eventually(async () => compare((await texts(locator)).join(" | "), expected));
}

/** Waits until the page and its tab's title both give this verdict. */
async function verdictIs(page, sign, headline) {
  await shows(page.locator("#verdict h2"), headline);
  assert.ok((await page.title()).startsWith(`${sign} ${headline} · `), await page.title());
}

/** The table's row for a tag. */
function row(page, tag) {
  return page.locator("tbody tr").filter({ has: page.getByRole("link", { name: tag, exact: true }) });
}

/** Waits until the page has drawn this many answers to new requests. */
async function polls(page, count) {
  for (let asked = 0; asked <= count; asked += 1) await page.waitForRequest(/status\.json/);
}

/** Presses a Copy button, and returns what the clipboard then holds. */
async function copy(page, button) {
  await button.click();
  await shows(button, "Copied");
  return page.evaluate(() => navigator.clipboard.readText());
}

/** A copied command as redis-cli would send it, once its blank is filled in. */
function typed(command, number) {
  return command.replaceAll('"', "").replace(/<\w+>/, number);
}

/** Opens the page as a user, in a browser profile of its own. Passwords are the users' names. */
async function open(user = "default", fragment = "") {
  const httpCredentials = { username: user, password: user };
  const context = await browser.newContext({ httpCredentials, viewport: WIDE, permissions: ["clipboard-read"] });
  context.setDefaultTimeout(PATIENCE_MS);
  const page = await context.newPage();
  page.on("pageerror", (error) => faults.push(error.stack));
  page.on("dialog", (dialog) => faults.push(`dialog: ${dialog.message()}`));
  page.on("console", (message) => /Content.Security.Policy/.test(message.text()) && faults.push(message.text()));
  page.on("request", (request) => {
    if (!request.url().startsWith(url) || request.method() !== "GET")
      faults.push(`${request.method()} ${request.url()}`);
  });
  await page.goto(url + fragment);
  return page;
}

/** An empty tab, which may go anywhere. */
function newTab() {
  return browser.newPage();
}

/** Runs in the browser. Lists the text that is too faint for WCAG's level AA, or lies beyond the screen's edge. */
function unreadableText() {
  const luminance = (colour) => {
    const channels = colour.match(/[\d.]+/g).map((value) => value / 255);
    const [red, green, blue] = channels.map((it) => (it <= 0.04045 ? it / 12.92 : ((it + 0.055) / 1.055) ** 2.4));
    return 0.2126 * red + 0.7152 * green + 0.0722 * blue;
  };
  const ground = (element) => {
    const colour = getComputedStyle(element).backgroundColor;
    return colour === "rgba(0, 0, 0, 0)" ? ground(element.parentElement) : colour;
  };
  const hasText = (element) => [...element.childNodes].some((node) => node instanceof Text && node.data.trim());
  const isShown = (element) => element.checkVisibility() && !element.closest(".unseen, thead");
  return [...document.body.querySelectorAll("*")]
    .filter((it) => hasText(it) && isShown(it))
    .flatMap((element) => {
      const pair = [getComputedStyle(element).color, ground(element)].map((colour) => luminance(colour) + 0.05);
      const isFaint = Math.max(...pair) / Math.min(...pair) < 4.5;
      const isCut = element.getBoundingClientRect().right > innerWidth;
      return isFaint || isCut ? [`${isFaint ? "faint" : "cut off"}: ${element.textContent}`] : [];
    });
}

/** Checks the page on a phone and a wide screen, in dark and light. With `SHOTS=directory`, saves each picture. */
async function look(page, name) {
  for (const [screen, size] of Object.entries({ phone: PHONE, wide: WIDE })) {
    await page.setViewportSize(size);
    for (const colorScheme of ["dark", "light"]) {
      await page.emulateMedia({ colorScheme });
      const view = `${name}-${screen}-${colorScheme}`;
      const clip = { x: 0, y: 0, width: size.width, height: 2000 };
      if (process.env.SHOTS) await page.screenshot({ path: `${process.env.SHOTS}/${view}.png`, fullPage: true, clip });
      assert.deepEqual(await page.evaluate(unreadableText), [], view);
      assert.ok(
        await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth),
        `${view} scrolls sideways`,
      );
    }
  }
}

/** Runs a scenario. It also fails if a page throws, breaks its security policy, or does more than read from its node. */
async function scenario(steps) {
  const executablePath = execSync("command -v chromium", { encoding: "utf8" }).trim();
  const args = ["--disable-gpu", "--disable-quic", "--no-proxy-server", "--host-resolver-rules=MAP *.test 127.0.0.1"];
  browser = await chromium.launch({ executablePath, args });
  try {
    await steps();
    assert.deepEqual(faults, []);
    console.log("passed");
  } catch (error) {
    console.error(error, faults);
    process.exitCode = 1;
  }
  await browser.close();
  process.exit();
}

module.exports = {
  copy,
  eventually,
  look,
  newTab,
  open,
  polls,
  row,
  scenario,
  server,
  shows,
  texts,
  typed,
  url,
  verdictIs,
};
