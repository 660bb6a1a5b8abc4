// A PostgreSQL store that two nodes use, and that loses a mark, is in doubt, and then goes down. Only admins learn where it is.
const assert = require("node:assert/strict");
const { copy, look, open, row, scenario, server, shows, typed, verdictIs } = require("./harness.cjs");

scenario(async () => {
  await server("NEXTID order");
  await server("NEXTID ledger");
  const [admin, monitor] = [await open(), await open("eye")];
  await shows(
    admin.locator("#stores li"),
    /^default Up Kind PostgreSQL Format 3 Primary \S+.* Failover skip 1,000,000 .*Location \S*127\.0\.0\.1/,
  );
  await shows(monitor.locator("#stores li"), /^default Up Kind PostgreSQL Format 3 Failover skip /);

  const port = await server("start another node");
  const nodes = (page) => page.getByRole("list", { name: "Nodes" });
  await shows(nodes(admin), new RegExp(`^Running \\S+:\\d+ this node · version .* Running \\S+:${port} version `));
  await shows(nodes(monitor), /^Running this node · version .* Running version /);
  await look(admin, "nodes");
  await server("stop the other node");
  await shows(nodes(admin), /^Running \S+ this node · version \S+ · started [^·]* ago$/);

  await server("lose order's mark");
  assert.match(await server("INCRBY order 100000"), /^-UNSAFE .*halted/);
  await verdictIs(admin, "✖", "1 critical alarm");
  await shows(admin.locator("#alarms h3"), "Critical order is halted");
  await shows(row(admin, "order"), /^order Halted /);
  await look(admin, "halted");
  const command = await copy(admin, admin.locator(".alarm").getByRole("button"));
  assert.equal(command, 'TAG ADVANCE "order" <id> FORCE');
  assert.equal(await server(typed(command, 5000000)), "OK");
  await verdictIs(admin, "✓", "All is well");

  await server("give order a skip");
  await shows(admin.locator("#stores h3"), "default In doubt");
  await shows(admin.locator("#alarms h3"), /Critical Store default is in doubt.*Critical ledger is in doubt/);
  await shows(row(admin, "ledger"), /^ledger In doubt /);
  await look(admin, "in-doubt");
  const skip = await copy(admin, admin.locator(".alarm").first().getByRole("button"));
  assert.match(await server(typed(skip, 1000)), /"moved", \["ledger"\]/);
  await verdictIs(admin, "✓", "All is well");

  await server("stop the store");
  assert.match(await server("NEXTID ledger"), /^-/);
  for (const page of [admin, monitor]) {
    await shows(page.locator("#stores h3"), "default Down");
    await shows(page.locator("#alarms h3"), /Critical Store default is down/);
    await shows(row(page, "ledger"), /^ledger Failing /);
  }
  await shows(admin.locator(".alarm", { hasText: "Store default is down" }), /127\.0\.0\.1/);
  assert.doesNotMatch(await monitor.locator("main").innerText(), /127\.0\.0\.1/);
  assert.doesNotMatch(await admin.content(), /s3cret/);
  await look(admin, "store-down-admin");
  await look(monitor, "store-down-monitor");

  await server("start the store");
  await shows(admin.locator("#stores h3"), "default Up");
  await verdictIs(admin, "✓", "All is well");
});
