// What is shown is true, and whole.

import assert from "node:assert/strict";
import { test } from "node:test";
import {
  becomes,
  button,
  download,
  gridLines,
  held,
  idOnScreen,
  link,
  newPage,
  scenario,
  shows,
  signIn,
} from "./harness/browser";
import { redis } from "./harness/process";
import { Server } from "./harness/server";

scenario(
  "a query says whose it is, whom it asked, and what it is a rerun of",
  async (page, server) => {
    const [found, broken, silent] = [
      await server.enrol("web-1", "linux", ["web"]),
      await server.enrol("web-2", "linux", ["web"]),
      await server.enrol("web-3", "linux", ["web"]),
    ];
    const hunt = {
      query: "SELECT 1",
      name: "The hunt",
      tag_list: ["web"],
      platform_list: ["linux"],
    };
    const { id } = await server.api("POST", "/queries", hunt, await server.token("run"));
    await server.query("SELECT 2", { host_list: ["id:3"] });
    await server.api("POST", "/carves", {
      name: "Hosts",
      path: "/etc/hosts",
      host_list: ["id:1", "web-2"],
    });
    await found.answer(id, [{ name: "miner" }]);
    await broken.fail(id, "no");

    await signIn(page, "/carves");
    await shows(page.getByRole("row", { name: "server:1" }), "From web-1 (id 1) and web-2");
    await link(page, "Hosts /etc/hosts").click();
    await shows(page, "Target: web-1 (id 1) and web-2");
    await shows(page.getByRole("row", { name: "web-2" }), "Last seen");
    await link(page, "Queries").click();
    await shows(page.getByRole("row", { name: "SELECT 2" }), "To web-3");
    await page.getByLabel("Search by SQL").fill("FAILED a-run");
    await becomes(() => page.locator("tbody a").allTextContents(), ["The hunt SELECT 1"]);
    await shows(page, "To nodes on Linux, tagged web");
    await shows(page, "2 of 3, 1 failed");
    assert.match(server.command("query", "show", id), /Not answered:\n.*\n.*\n3 +web-3\n$/);
    await page.locator("tbody a").click();
    await page.getByRole("heading", { name: "The hunt" }).waitFor();
    await shows(page, "by a-run");
    await button(page, "1 waited for").click();
    await page.getByRole("row", { name: "web-3" }).locator("time").waitFor();

    await button(page, "Cancel").click();
    await button(page, "Cancel the query").click();
    await shows(page, "Cancelled");
    await button(page, "Run again").click();
    await page.getByLabel("On the 1 node with no answer").check();
    await button(page, "Run").click();
    const again = await idOnScreen(page, id);
    await silent.answer(again, []);
    await shows(page, "Rerun: completed");
    await shows(page, "by a-run, on the nodes that had not answered. It covers 1 of 3 nodes.");
    await shows(page, "No rows, but this is not an all-clear");
    assert.equal(await page.locator("main .good").count(), 0);
    await link(page, "“The hunt”").click();
    await shows(page, "miner");
    await link(page, "A rerun by server:1").click();
    assert.equal(await idOnScreen(page, id), again);
  },
);

scenario(
  "versions sort, each word filters, and a download says what it holds",
  async (page, server) => {
    const [first, second] = await server.enrolEach("web-01", "web-02");
    const id = await server.query("SELECT 1");
    const rows = (...texts: string[]) =>
      texts.map((it) => ({ name: it.split(" ")[0], v: it.split(" ")[1] }));
    await first.answer(id, rows("nginx 14.10", "sshd 15.1.1", "nginx 14.9"));
    await second.answer(id, rows("nginx 12.7.6"));
    await signIn(page, `/queries/${id}?sort=3`);
    const versions = async () => (await gridLines(page)).slice(1).map((it) => it.split("|")[2]);
    await becomes(versions, ["12.7.6", "14.9", "14.10", "15.1.1"]);
    await page.getByLabel("Filter the rows").fill("web-01 nginx");
    await becomes(versions, ["14.9", "14.10"]);

    await button(page, "Download CSV").click();
    const shown = await download(page, "The 2 rows shown, as CSV");
    assert.equal(shown.name, `query-${id}-2-of-4-rows.csv`);
    assert.equal(
      String(shown.bytes),
      "node_id,node_host,node_rows,node_error,name,v\n1,web-01,3,,nginx,14.9\n1,web-01,3,,nginx,14.10\n",
    );
    await button(page, "Download CSV").click();
    const all = await download(page, "All 4 rows, as CSV");
    assert.equal(String(all.bytes), server.command("query", "results", id, "--format", "csv"));
  },
);

scenario(
  "the trail names files, hosts and SQL, and what has gone still has a page",
  async (page, server) => {
    const node = await server.enrol("vault-1");
    const id = await server.query("SELECT 'needle'");
    await node.answer(id, [{ found: "evidence" }]);
    const carve = await server.api("POST", "/carves", { path: "/etc/shadow", host_list: ["id:1"] });
    await node.upload(carve.id, Buffer.alloc(5000, "x"));
    await signIn(page, `/carves/${carve.id}`);
    await download(page, "Download the archive of vault-1");

    const archive = await held(page, "**/archive");
    await button(page, "Download the archive of vault-1").click();
    await archive.arrived;
    await link(page, "Audit").click();
    await page.getByRole("heading", { name: "Audit trail" }).waitFor();
    await server.api("DELETE", `/carves/${carve.id}`);
    await archive.release();
    await shows(page.getByRole("alert"), "The download of the archive of vault-1 failed.");

    await server.api("GET", `/queries/${id}/results`);
    await server.api("DELETE", "/nodes/1");
    const search = async (words: string, expected: string[]) => {
      await page.getByLabel("Search by file").fill(words);
      await becomes(() => page.locator("td.fill").allTextContents(), expected);
    };
    await search("needle read", ["SELECT 'needle'"]);
    await search("shadow delete", ["/etc/shadow"]);
    await search("shadow vault done", [
      "/etc/shadow · vault-1 (id 1)",
      "/etc/shadow · vault-1 (id 1)",
    ]);
    await search("remove vault", ["vault-1 (id 1)"]);
    await link(page, "vault-1 (id 1)").click();
    await shows(page, "This node was removed");
    await link(page, "SELECT 'needle'").click();
    await becomes(() => gridLines(page), ["Node|found", "vault-1|evidence"]);
  },
  /status of 404.*archive$/,
);

test("a dead Redis and a frozen server show on any screen", async (t) => {
  const cache = await redis();
  t.after(() => cache.stop("SIGKILL"));
  const server = new Server(["--role", "api", "--cache", cache.found]);
  await server.start();
  const page = await newPage(t, server.url, /net::ERR_/);
  t.after(() => server.remove());
  await signIn(page, "/health");
  await shows(page, "Redis is answering.");
  await shows(page, "This instance serves no agents, so it cannot tell what the cache saves.");

  await link(page, "Queries").click();
  await cache.stop("SIGKILL");
  await shows(page, "Redis is not answering.");
  server.signal("SIGSTOP");
  await link(page, "No contact").waitFor();
  await shows(page, "This screen may be out of date.");
});
