import assert from "node:assert/strict";
import { becomes, button, link, scenario, shows, signIn } from "./harness/browser";

scenario(
  "nodes are awaited, searched, tagged and removed",
  async (page, server) => {
    const names = () => page.locator("td.lead a").allTextContents();
    const tagged = async (tag: string) => {
      const list = await server.api<{ items: { hostname: string }[] }>("GET", `/nodes?tag=${tag}`);
      return list.items.map(({ hostname }) => hostname);
    };
    await signIn(page, "/nodes");
    await shows(page, "qdispatch agent-files HOST:PORT");
    await server.enrol("web-1");
    await link(page, "web-1").waitFor();
    await server.enrol("web-2");
    await server.enrol("laptop", "darwin", ["site-10", "site-9"]);
    // Its name is the identifier of web-1.
    await server.enrol("id-1");
    await page.reload();

    const chips = page.getByRole("group", { name: "Tags" }).locator(".name");
    await becomes(() => chips.allTextContents(), ["site-9", "site-10"]);
    await page.getByLabel("Search by name").fill("WEB");
    await becomes(names, ["web-1", "web-2"]);
    await page.setViewportSize({ width: 360, height: 740 });
    await page.getByLabel("Select all that are shown").check();
    await page.getByLabel("Tag", { exact: true }).fill(" Suspect ");
    await button(page, "Add tag").click();
    await shows(page, "Added “suspect” to 2 nodes.");
    assert.deepEqual(await tagged("suspect"), ["web-1", "web-2"]);
    await button(page, "Clear").click();

    await button(page, "Tag many…").click();
    const dialog = page.getByRole("dialog");
    await button(dialog, "macOS 1").click();
    await dialog.getByLabel("Tag", { exact: true }).fill("mac");
    await button(dialog, "Add tag").click();
    await shows(dialog, "Added “mac” to 1 node.");
    await button(dialog, "Close").click();
    await page.getByLabel("Search by name").fill("");
    await button(page, "mac 1").click();
    await becomes(names, ["laptop"]);

    await link(page, "laptop").click();
    await shows(page, "Maker of laptop");
    await page.goBack();
    await becomes(names, ["laptop"]);
    await page.goForward();
    await button(page, "Remove").click();
    await button(page, "Remove the node").click();
    await shows(page, "This node was removed");
    await link(page, "Nodes").click();
    await becomes(names, ["web-1", "web-2", "id-1"]);
    await page.goto("/#/nodes/9");
    await shows(page, "There is no node 9.");
    await page.goto("/#/nodes?tag=suspcet");
    await shows(page, "The nearest is “suspect”.");
  },
  /status of 404.*nodes\/9\?/,
);

scenario("a key that is pressed just as a search starts is not lost", async (page, server) => {
  await server.enrolEach("web-1", "web-2");
  await signIn(page, "/nodes");
  await page.evaluate(() => {
    const replaceState = history.replaceState.bind(history);
    history.replaceState = (...args) => {
      history.replaceState = replaceState;
      replaceState(...args);
      document.execCommand("insertText", false, "2");
    };
  });
  await page.getByLabel("Search by name").fill("web-");
  await page.waitForURL(/search=web-2$/);
  await becomes(() => page.locator("td.lead a").allTextContents(), ["web-2"]);
  await link(page, "Nodes").click();
  await becomes(() => page.getByLabel("Search by name").inputValue(), "");
});
