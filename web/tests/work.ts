// Nobody's work is lost.

import assert from "node:assert/strict";
import {
  becomes,
  button,
  gridLines,
  link,
  paste,
  scenario,
  shows,
  signIn,
} from "./harness/browser";

scenario("an unsent draft comes back, and one bad host of many can go", async (page, server) => {
  const names = Array.from({ length: 29 }, (_, n) => `web-${n}`);
  await server.enrolEach(...names, "spared");
  const id = await server.query("SELECT 'old'");
  await signIn(page);
  await page.getByLabel("SQL").fill("SELECT 'unsent'");
  const box = page.getByLabel("Find a host");
  await paste(box, "web-1\tspared\nweb-2\tspared");
  await shows(page.getByRole("alert"), "No host was added. Line 1 has several values");
  await paste(
    box,
    ["Host name\tBackup", ...[...names, "Wbe-3"].map((it) => `${it}\tspared`)].join("\r\n"),
  );
  await shows(page, "Read 30 hosts under the heading “Host name”.");
  await button(page, "Wbe-3 unknown").click();
  await shows(page, "29 nodes match");
  await button(page, "All nodes 30").click();
  await shows(page, "30 nodes match");
  await button(page, "All nodes 30").click();
  await button(page, "Clear all 29 hosts").click();
  await button(page, "All nodes 30").click();
  await page.reload();
  await button(page, "Bring back 29 hosts").click();
  await button(page, "Show 17 more").click();
  await button(page, "web-28").click();

  for (const _ of ["once", "again"]) {
    await page.goto(`/#/queries/${id}`);
    await button(page, "Edit as new").click();
    await shows(page.getByLabel("SQL"), "SELECT 'old'");
  }
  await page.reload();
  await button(page, "Bring it back").click();
  await shows(page.getByLabel("SQL"), "SELECT 'unsent'");
  await shows(page, "28 nodes match");
  assert.equal(await button(page, "Bring it back").count(), 0);

  await page.goto("/#/carves/new");
  await page.getByLabel("Full path").fill("/etc/hosts");
  await paste(box, "web-1; web-2; web-3");
  for (const node of [30, 29]) {
    await page.goto(`/#/nodes/${node}`);
    await button(page, "Carve a file").click();
    await shows(page, "1 node matches");
  }
  await shows(page, "Set aside: an unsent draft for web-1 and 2 others. /etc/hosts");
  await button(page, "Bring it back").click();
  await shows(page, "3 nodes match");
  assert.equal(await button(page, "Bring it back").count(), 0);

  await link(page, "Nodes").click();
  await button(page, "Tag many…").click();
  await paste(box, "web-1, web-2");
  await page.keyboard.press("Escape");
  await button(page, "Tag many…").click();
  await shows(page, "2 nodes match");
});

scenario("Back returns to the reader's place and selection", async (page, server) => {
  const node = await server.enrol("first");
  await Promise.all(Array.from({ length: 120 }, (_, n) => server.enrol(`web-${n}`)));
  const id = await server.query("SELECT 1", { host_list: ["first"] });
  await node.answer(
    id,
    Array.from({ length: 2000 }, (_, n) => ({ n: `row ${n}` })),
  );
  await signIn(page, "/nodes");
  await page.getByLabel("Select first").check();
  await button(page, "Show more").click();
  const late = page.locator("td.lead a").nth(110);
  await late.hover();
  const place = await page.evaluate(() => scrollY);
  assert.ok(place > 1000);
  await late.click();
  await shows(page, "Enrolment");
  assert.equal(await page.evaluate(() => scrollY), 0);
  await page.goBack();
  await becomes(() => page.evaluate(() => scrollY), place);
  assert.ok(await page.getByLabel("Select first").isChecked());

  await page.goto(`/#/queries/${id}`);
  await page.getByRole("grid").press("End");
  const last = async () => (await gridLines(page)).at(-1);
  await becomes(last, "first|row 1999");
  await page.keyboard.press("Enter");
  await link(page, "Node 1").click();
  await shows(page, "Enrolment");
  await page.goBack();
  await becomes(last, "first|row 1999");
});
