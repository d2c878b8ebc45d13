// What is sent is what the screen showed when the button was pressed.

import assert from "node:assert/strict";
import {
  becomes,
  button,
  held,
  idOnScreen,
  link,
  scenario,
  shows,
  signIn,
} from "./harness/browser";

scenario(
  "a count that has changed is asked about, even if it changes after the check",
  async (page, server) => {
    const web = await server.enrol("web-1", "linux", ["web"]);
    await server.enrolEach("a", "b", "c");
    const tag = (host: string) => server.api("POST", "/tags", { host_list: [host], add: ["web"] });
    await signIn(page);
    await page.getByLabel("SQL").fill("SELECT 1");
    await button(page, "web 1").click();
    await shows(page, "1 node matches");
    await tag("a");
    await button(page, "Run").click();
    await shows(page.getByRole("dialog"), "You picked 1 node, and it now comes to 2 nodes.");
    await tag("b");
    await button(page, "Run on 2 nodes").click();
    await shows(page.getByRole("dialog"), "You picked 2 nodes, and it now comes to 3 nodes.");
    assert.deepEqual(await web.offered(), []);
    await button(page, "Run on 3 nodes").click();
    await shows(page, "Sent to 3 nodes");

    await button(page, "Run again").click();
    const rerun = await held(page, "**/rerun");
    await page.getByLabel("On the 3 nodes with no answer").check();
    await button(page, "Run").click();
    await rerun.arrived;
    await web.answer(await idOnScreen(page), []);
    await rerun.release();
    await shows(page.getByRole("dialog"), "it now comes to 2 nodes, and not 3");
    await button(page, "Run on 2 nodes").click();
    await shows(page, "The earlier query was still running when this was sent");

    await page.goto("/#/carves/new");
    await page.getByLabel("Full path").fill("/etc/hosts");
    await button(page, "web 3").click();
    const carve = await held(page, "**/carves");
    await button(page, "Carve").click();
    await carve.arrived;
    await tag("c");
    await carve.release();
    await shows(page.getByRole("dialog"), "You picked 3 nodes, and it now comes to 4 nodes.");
    assert.deepEqual(await server.list("/carves"), []);

    await page.goto(`/#/queries/${await server.query("SELECT 2")}`);
    await server.api("DELETE", "/nodes/4");
    await button(page, "Run again").click();
    await button(page, "Run").click();
    await shows(page.getByRole("dialog"), "it now comes to 3 nodes, and not 4");
    await button(page, "Run on 3 nodes").click();
    await shows(page, "Sent to 3 nodes");
  },
  /status of 409/,
);

scenario("a host means that host, and a carve is not sent twice", async (page, server) => {
  const picked = await server.enrol("mail-1");
  // One has its name, and one calls itself by its identifier.
  const others = await server.enrolEach("mail-1", "id-1", "db-10");
  await signIn(page);
  await page.getByLabel("SQL").fill("SELECT 1");
  await page.getByLabel("Find a host").fill("db-1");
  await page.getByRole("option", { name: "db-10" }).waitFor();
  await page.keyboard.press("Control+Enter");
  await shows(page.getByRole("alert"), 'No node has the host "db-1"');

  await page.goto("/#/nodes/1");
  await button(page, "Query this node").click();
  await button(page, "Run").click();
  await shows(page, "Target: mail-1");
  await page.goto("/#/nodes/1");
  await button(page, "Carve a file").click();
  await page.getByLabel("Full path").fill("/etc/hosts");
  await page.keyboard.press("Control+Enter");
  await button(page, "1 waited for").waitFor();
  await becomes(async () => (await picked.offered()).length, 2);
  for (const node of others) assert.deepEqual(await node.offered(), []);

  await page.goBack();
  assert.equal(await page.getByLabel("Full path").inputValue(), "");
  await shows(page, "Pick the nodes.");
  await page.keyboard.press("Control+Enter");
  await shows(page, "Give the file's path first.");
  assert.equal((await server.list("/carves")).length, 1);
});

scenario(
  "on a slow server the SQL goes as it was, and going back is too late",
  async (page, server) => {
    const web = await server.enrol("web-1", "linux", ["web"]);
    const other = await server.enrol("db-1");
    await signIn(page);
    await page.getByLabel("SQL").fill("SELECT 'first'");
    await button(page, "web 1").click();
    await shows(page, "1 node matches");
    const check = await held(page, "**/targets");
    await button(page, "Run").click();
    await check.arrived;
    await page.getByLabel("SQL").press("End");
    await page.keyboard.type(", 2");
    await check.release();
    await idOnScreen(page);
    assert.deepEqual(await web.offered(), ["SELECT 'first'"]);

    await page.goBack();
    await shows(page.getByLabel("SQL"), "SELECT 'first', 2");
    await button(page, "All nodes 2").click();
    await button(page, "Run").click();
    const create = await held(page, "**/queries");
    await button(page, "Run on all 2 nodes").click();
    await create.arrived;
    await button(page, "Go back").click();
    for (const _ of [1, 2, 3]) await page.keyboard.press("Escape");
    await shows(page.getByRole("dialog"), "It is too late to go back");
    // Whoever leaves by another way is told, and is not dragged back.
    await page.goto("/#/health");
    await create.release();
    await shows(page, "Your query was sent.");
    assert.match(page.url(), /#\/health$/);
    assert.deepEqual(await other.offered(), ["SELECT 'first', 2"]);
  },
);

scenario(
  "tags change on the nodes that were shown, and the count is true",
  async (page, server) => {
    await server.enrol("web-1", "linux", ["aa", "bb", "cc"]);
    await server.enrolEach("web-2", "db-1", "db-2");
    const tagged = async (tag: string) => (await server.list(`/nodes?tag=${tag}`)).length;
    await signIn(page, "/nodes/1");
    await button(page, "Remove the tag aa").hover();
    const click = async (clickCount: number) => {
      await page.mouse.down({ clickCount });
      await page.mouse.up({ clickCount });
    };
    const tags = () => page.locator(".tag a").allTextContents();
    await click(1);
    await becomes(tags, ["bb", "cc"]);
    await click(2);
    await button(page, "Remove the tag cc").click();
    await becomes(tags, ["bb"]);

    await link(page, "Nodes").click();
    await button(page, "Tag many…").click();
    await button(page, "All nodes 4").click();
    await page.getByLabel("Tag", { exact: true }).fill("bb");
    await button(page, "Add tag").click();
    await shows(page, "Add “bb” to all 4 nodes?");
    assert.equal(await tagged("bb"), 1);
    await button(page, "Add “bb” to all 4 nodes").click();
    await shows(page, "Added “bb” to 3 nodes. 1 had it already.");
    await button(page, "Close").click();

    for (const name of ["web-1", "web-2", "db-1"]) await page.getByLabel(`Select ${name}`).check();
    await page.getByLabel("Search by name").fill("1 db");
    await shows(page, "3 selected, 2 not in this list");
    await button(page, "web-2 not listed").waitFor();
    await server.api("DELETE", "/nodes/2");
    await page.getByLabel("Tag", { exact: true }).fill("dd");
    await button(page, "Add tag").click();
    await shows(page.getByRole("dialog"), "“web-2” has been removed.");
    assert.equal(await tagged("dd"), 0);
    await button(page, "Add “dd” to 2 nodes").click();
    await shows(page, "Added “dd” to 2 nodes.");
    assert.equal(await tagged("dd"), 2);
  },
);
