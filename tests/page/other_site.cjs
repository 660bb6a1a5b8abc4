// A page of another site can neither draw IDs nor read the status. The browser takes every name under
// .test for this machine, as it would after a rebinding.
const assert = require("node:assert/strict");
const { once } = require("node:events");
const http = require("node:http");
const { newTab, scenario, server, url } = require("./harness.cjs");

const { port } = new URL(url);
const PATH = "/api/segment/get/order";

scenario(async () => {
  const site = http.createServer((_, reply) => reply.end("<!doctype html><body>")).listen(0, "127.0.0.1");
  await once(site, "listening");
  const tab = await newTab();

  // The browser tells the node who asks only at the first two of these.
  const targets = ["127.0.0.1", "localhost", "[::ffff:127.0.0.1]", "ids.test"];
  const ways = {
    image: (target) => void Object.assign(new Image(), { referrerPolicy: "no-referrer", src: target }),
    frame: (target) => document.body.append(Object.assign(document.createElement("iframe"), { src: target })),
    get: (target) => void fetch(target, { mode: "no-cors", referrerPolicy: "no-referrer" }).catch(() => {}),
    post: (target) => void fetch(target, { mode: "no-cors", method: "POST" }).catch(() => {}),
    link: (target) => void setTimeout(() => (location.href = target)),
  };
  let denied = 0;
  for (const origin of ["evil.test", "127.0.0.1"]) {
    for (const host of targets) {
      for (const way of Object.values(ways)) {
        await tab.goto(`http://${origin}:${site.address().port}/`);
        await tab.evaluate(way, `http://${host}:${port}${PATH}`);
        denied += 1;
        await server(`await ${denied} refusals`);
        if (way === ways.link) await tab.waitForURL(`**${PATH}`);
      }
    }
  }
  assert.equal(await server("NEXTID order"), "1");

  // An address that is typed draws, as it does from Leaf.
  assert.equal(await (await tab.goto(`http://127.0.0.1:${port}${PATH}`)).text(), "2");

  // The health check stands for the page that was loaded before the name was rebound.
  const read = (path) => tab.evaluate(async (path) => (await fetch(path)).status, path);
  assert.equal((await tab.goto(`http://evil.test:${port}/healthz`)).status(), 200);
  for (const path of ["/status.json", "/metrics", PATH]) assert.equal(await read(path), 403, path);
  await tab.goto(`http://ids.test:${port}/healthz`);
  assert.equal(await read("/status.json"), 200);
});
