// Nobody's work is lost.

import assert from "node:assert/strict";
import { becomes, button, gridLines, link, scenario, shows, signIn } from "./harness/browser";

scenario("an unsent draft comes back, and one bad host of many can go", async (page, server) => {
  const names = Array.from({ length: 29 }, (_, n) => `web-${n}`);
  for (const name of [...names, "spared"]) await server.enrol(name);
  const { id } = await server.api("POST", "/queries", { query: "SELECT 'old'", all: true });
  await signIn(page);
  await page.getByLabel("SQL").fill("SELECT 'unsent'");
  await page.getByLabel("Find a host").evaluate(
    (input, text) => {
      const clipboardData = new DataTransfer();
      clipboardData.setData("text", text);
      input.dispatchEvent(new ClipboardEvent("paste", { clipboardData }));
    },
    [...names, "Wbe-3"].join("\n"),
  );
  await button(page, "Wbe-3 unknown").click();
  await shows(page, "29 nodes match");
  await button(page, "All nodes 30").click();
  await shows(page, "30 nodes match");
  await button(page, "All nodes 30").click();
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
});

scenario("Back returns to the reader's place and selection", async (page, server) => {
  const node = await server.enrol("first");
  await Promise.all(Array.from({ length: 120 }, (_, n) => server.enrol(`web-${n}`)));
  const { id } = await server.api("POST", "/queries", { query: "SELECT 1", host_list: ["first"] });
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
