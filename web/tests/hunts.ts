// Standing queries, counts, a node's history, carves as evidence, and teams.

import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import {
  becomes,
  button,
  gridLines,
  idOnScreen,
  link,
  scenario,
  shows,
  signIn,
} from "./harness/browser";

scenario(
  "a standing query finds a newcomer, whose rare value leads to it",
  async (page, server) => {
    const nodes = await Promise.all(Array.from({ length: 21 }, (_, n) => server.enrol(`web-${n}`)));
    await signIn(page);
    await page.getByLabel("SQL").fill("SELECT name, version FROM os_version");
    await page.getByLabel("Name").fill("Systems");
    await page.getByLabel("Standing").check();
    await button(page, "Linux 21").click();
    await button(page, "Run").click();
    await shows(page, "It also goes to each node that comes to match");
    await button(page, "Run on all 21 nodes").click();
    const id = await idOnScreen(page);
    for (const node of nodes.slice(1)) await node.answer(id, [{ name: "Debian", version: "12" }]);
    const newcomer = await server.enrol("newcomer");
    await becomes(() => newcomer.offered(), ["SELECT name, version FROM os_version"]);
    await newcomer.answer(id, Array(2).fill({ name: "Debian", version: "" }));
    await shows(page, "Sent to 22 nodes");
    await shows(page.locator(".heading"), "Standing");

    const counts = () => page.locator("[aria-label=Counts] tbody tr").allTextContents();
    const chip = (name: string) => button(page.getByRole("group", { name: "Count by" }), name);
    await chip("name").click();
    await becomes(counts, ["Debian21 nodes22 rows"]);
    await shows(page, "Not counted: 1 node with no answer.");
    await chip("version").click();
    await button(page, "Rarest first").click();
    await becomes(counts, ["Debianempty1 node2 rowsrarenewcomer", "Debian1220 nodes20 rows"]);
    const [rare = 0, common = 0] = await page
      .locator(".share-bar")
      .evaluateAll((bars) => bars.map((bar) => bar.getBoundingClientRect().width));
    assert.equal(Math.round(common / rare), 20);
    await button(page, "1 node").click();
    await link(page.getByRole("dialog"), "newcomer").click();

    await shows(page, "details read");
    await shows(page.getByRole("row", { name: "Systems" }), "2 rows");
    await page.getByRole("link", { name: "Systems" }).click();
    await becomes(
      () => gridLines(page),
      ["Node|name|version", "newcomer|Debian", "newcomer|Debian"],
    );
  },
);

scenario(
  "a carve shows its hashes, and is cancelled and deleted",
  async (page, server) => {
    const [done, late] = await server.enrolEach("done", "late");
    const { id } = await server.api("POST", "/carves", { path: "/etc/hosts", all: true });
    const archive = Buffer.alloc(5000, "x");
    await done.upload(id, archive);
    // It has answered, so only its upload is waited for.
    await late.answer(id, [{ carve_guid: crypto.randomUUID(), status: "SCHEDULED" }]);
    await signIn(page, `/carves/${id}`);
    await shows(page, createHash("sha256").update(archive).digest("hex"));
    await button(page, "Cancel").click();
    await button(page, "Cancel the carve").click();
    await shows(page.locator(".heading"), "Cancelled");
    await button(page, "Delete").click();
    await button(page, "Delete the carve").click();
    await shows(page, "The carve of /etc/hosts was deleted.");
    await shows(page, "No carves yet");
  },
  /status of 404.*carves/,
);

scenario(
  "a team's token sees only its nodes, and ends with those that it made",
  async (page, server) => {
    await server.enrol("web-1", "linux", ["web"]);
    await server.enrol("vault-1", "linux", ["vault"]);
    const query = { query: "SELECT 1", host_list: ["id:1", "id:2"] };
    const { id } = await server.api("POST", "/queries", query);
    await signIn(page, "/tokens");
    await page.getByLabel("Name").fill("web-lead");
    await page.getByLabel("Role").selectOption("admin");
    await button(page, "web 1").click();
    await button(page, "Make token").click();
    const token = (await page.locator(".secret").textContent()) ?? "";
    await shows(page.getByRole("row", { name: "web-lead" }), "nodes tagged web");
    await server.api("POST", "/tokens", { name: "web-bot", role: "read" }, token);
    await server.api("POST", "/queries", { query: "SELECT 2", all: true }, token);
    await link(page, "Queries").click();
    await shows(page, "To all nodes (only its team's: nodes tagged web)");
    await assert.rejects(server.api("DELETE", "/nodes/2", undefined, token));

    await button(page, "Sign out").click();
    await signIn(page, `/queries/${id}`, token);
    await shows(page, "web-lead · admin · only nodes tagged web");
    const screens = { Queries: "SELECT 1", Nodes: "web-1", Audit: "node 2", Health: "whole fleet" };
    await shows(page, "Sent to 1 node of your team");
    await shows(page, "and perhaps others that you cannot see");
    for (const [screen, text] of Object.entries(screens)) {
      assert.doesNotMatch(await page.locator("body").innerText(), /vault/);
      await link(page, screen).click();
      await page.getByRole("heading", { name: screen, level: 1 }).waitFor();
      await shows(page.getByRole("main"), text);
    }

    await button(page, "Sign out").click();
    await signIn(page, "/tokens");
    await button(page, "Revoke web-lead").click();
    await page.getByLabel("Also revoke the 1 token that came from it").check();
    await button(page, "Revoke").click();
    await shows(page, "No named tokens yet");
  },
);
