import assert from "node:assert/strict";
import {
  becomes,
  button,
  download,
  gridLines,
  idOnScreen,
  link,
  scenario,
  shows,
  signIn,
} from "./harness/browser";

scenario(
  "a query is written, aimed, followed, sorted, filtered and run again",
  async (page, server) => {
    const [ten, nine, empty, broken, asleep] = [
      await server.enrol("web-10", "linux", ["web"]),
      await server.enrol("web-9", "linux", ["web"]),
      await server.enrol("web-empty", "linux", ["web"]),
      await server.enrol("web-broken", "linux", ["web"]),
      await server.enrol("web-asleep", "linux", ["web"]),
    ];
    const spared = [await server.enrol("web-mac", "darwin", ["web"]), await server.enrol("db-1")];
    await signIn(page);
    await page.getByLabel("SQL").fill("SELECT pid, name FROM processes");
    await button(page, "web 6").click();
    await shows(page, "6 nodes match");
    await button(page, "Linux 6").click();
    await shows(page, "5 nodes match");
    await page.getByLabel("SQL").press("Control+Enter");
    const id = await idOnScreen(page);
    await shows(page, "Waiting for the first answer");
    assert.deepEqual(await ten.offered(), ["SELECT pid, name FROM processes"]);
    for (const node of spared) assert.deepEqual(await node.offered(), []);

    await empty.answer(id, []);
    await broken.fail(id, "no such table: processes");
    await shows(page, "No rows, but this is not an all-clear");
    await shows(page, "1 node failed; 3 nodes may yet answer.");
    await shows(page, "web-broken: no such table: processes");
    await ten.answer(id, [
      { pid: "100", name: "nginx" },
      { pid: "20", name: "sshd" },
    ]);
    await nine.answer(id, [{ pid: "3", name: "NGINX" }]);
    const [header, a, b, c] = [
      "Node|pid|name",
      "web-10|100|nginx",
      "web-10|20|sshd",
      "web-9|3|NGINX",
    ];
    await becomes(() => gridLines(page), [header, a, b, c]);
    await button(page, "Node").click();
    await becomes(() => gridLines(page), [header, c, a, b]);
    await button(page.getByRole("grid"), "pid").click();
    await page.getByLabel("Only nodes with rows").uncheck();
    await becomes(() => gridLines(page), [header, c, b, a, "web-empty|no rows"]);
    await page.getByLabel("Filter the rows").fill("nginx");
    await becomes(() => gridLines(page), [header, c, a]);
    await page.reload();
    await becomes(() => gridLines(page), [header, c, a]);
    await button(page.getByRole("grid"), "pid").click();
    await becomes(() => gridLines(page), [header, a, c]);
    await button(page, "Download CSV").click();
    assert.equal((await download(page, "All 3 rows, as CSV")).name, `query-${id}-4-of-5-nodes.csv`);

    await button(page, "1 failed").click();
    await shows(page.getByRole("row", { name: "web-broken" }), "no such table: processes");
    await page.getByLabel("Search by node or error").fill("disk");
    await shows(page, "No failure matches");
    await button(page, "1 waited for").click();
    await link(page, "web-asleep").waitFor();
    await page.getByLabel("Search by name").fill("web-9");
    await shows(page, "No node matches");
    await page.getByLabel("Search by name").fill("ASLEEP");
    await link(page, "web-asleep").waitFor();
    await button(page, "Cancel").click();
    await button(page, "Cancel the query").click();
    await button(page, "1 never answered").waitFor();
    assert.deepEqual(await asleep.offered(), []);

    await button(page, "Run again").click();
    await page.getByLabel("On the 2 nodes with a failure or no answer").check();
    await button(page, "Run").click();
    const again = await idOnScreen(page, id);
    assert.deepEqual(await ten.offered(), []);
    for (const node of [asleep, broken]) await node.answer(again, []);
    await shows(page, "Rerun: completed");
    await page.goBack();
    await shows(page, "Cancelled");

    await link(page, "Queries").click();
    await page.getByLabel("Search by SQL").fill("cancelled");
    await becomes(
      () => page.locator("tbody a").evaluateAll((all) => all.map((it) => it.getAttribute("href"))),
      [`#/queries/${id}`],
    );

    await page.locator("tbody a").click();
    await button(page, "Edit as new").click();
    await shows(page, "5 nodes match");
    await page.goto(
      `/#/queries/${await server.query("SELECT 1", { tag_list: ["web"], all_tags: ["web"] })}`,
    );
    await button(page, "Edit as new").click();
    await shows(page, "Its target cannot be copied");
    await page.getByLabel("SQL").press("Control+Enter");
    await shows(page, "Pick the nodes first.");
  },
);

scenario("by keyboard alone, a query runs on all nodes only after asking", async (page, server) => {
  const node = await server.enrol("web-1");
  const press = async (...keys: string[]) => {
    for (const key of keys) await page.keyboard.press(key);
  };
  const focused = () => page.evaluate(() => document.activeElement?.textContent);
  await signIn(page);
  await button(page, "All nodes 1").waitFor();
  await page.keyboard.type("wrong");
  await press("Control+a");
  await page.keyboard.type("SELECT n FROM t");
  // The table name that is offered must not outlast Ctrl+Enter, and take the next Tab.
  await page.getByRole("option", { name: "time", exact: true }).waitFor();
  await press("Control+Enter");
  await shows(page, "Pick the nodes first.");
  await press("Tab", "Space", "Control+Enter");
  await shows(page, "Run on all 1 node?");
  await press("Enter");
  await becomes(focused, "All nodes 1");
  assert.deepEqual(await node.offered(), []);
  await press("Control+Enter");
  await becomes(focused, "Go back");
  await press("Tab", "Enter");
  const id = await idOnScreen(page);
  assert.deepEqual(await node.offered(), ["SELECT n FROM t"]);

  await node.answer(
    id,
    Array.from({ length: 5000 }, (_, n) => ({ n: `row ${n}` })),
  );
  await shows(page, "5,000 rows from 1 node");
  assert.ok((await gridLines(page)).length < 100);
  await press("/", "Tab", "Tab", "Tab", "Tab", "End", "ArrowUp", "Enter");
  await shows(page.getByRole("dialog"), "row 4998");
  await press("Escape");
  await becomes(async () => (await gridLines(page)).at(-1), "web-1|row 4999");
});

scenario(
  "a value that matches no node is named before a query runs, and to all who read it",
  async (page, server) => {
    const node = await server.enrol("web-1", "linux", ["web"]);
    await server.enrol("db-1", "linux", ["database"]);
    await signIn(page);
    await page.getByLabel("SQL").fill("SELECT 1");
    await page.getByLabel("Find a host").fill("wbe-1");
    await page.keyboard.press("Tab");
    await shows(page, "No node has the host “wbe-1”. The nearest is “web-1”.");
    await button(page, "wbe-1 unknown").click();
    await page.getByLabel("Find a host").fill("WEB");
    await page.getByRole("option", { name: "web-1" }).click();
    await shows(page, "1 node matches");
    await button(page, "web-1").click();

    await button(page, "web 1").click();
    await button(page, "database 1").click();
    await shows(page, "2 nodes match");
    await server.api("POST", "/tags", { all: true, remove: ["database"] });
    await button(page, "Run").click();
    await shows(page.getByRole("dialog"), "No node has the tag “database”");
    await button(page, "Run on 1 node").click();
    await node.answer(await idOnScreen(page), []);
    await button(page, "Sign out").click();
    await signIn(page, "/queries", await server.token("read"));
    await shows(page, "Ended, with warnings");
    await link(page, "SELECT 1").click();
    await shows(page, "When it was sent, no node had the tag “database”");
    await shows(page, "No rows, but this is not an all-clear");
  },
);

scenario("picking one of two hosts with the same name asks only that one", async (page, server) => {
  const [spared, picked] = await server.enrolEach("MacBook", "MacBook");
  await signIn(page);
  await page.getByLabel("SQL").fill("SELECT path FROM file");
  await page.getByLabel("Find a host").fill("mac");
  await page.getByRole("option", { name: "id-2" }).click();
  await button(page, "MacBook").waitFor();
  await button(page, "Run").click();
  await shows(page, "Sent to 1 node");
  const id = await idOnScreen(page);
  assert.deepEqual(
    [await spared.offered(), await picked.offered()],
    [[], ["SELECT path FROM file"]],
  );
  assert.deepEqual(await page.locator(".tok-keyword").allTextContents(), ["SELECT", "FROM"]);
  await picked.answer(id, []);
  await shows(page, "Every node that was asked has answered, without an error.");
});
