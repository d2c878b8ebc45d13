import assert from "node:assert/strict";
import { test } from "node:test";
import { becomes, button, download, gridLines, idOnScreen, newPage } from "./harness/browser";
import { ADMIN_TOKEN, Server } from "./harness/server";
import { proxy } from "./harness/sites";

test("it works under a proxy's path, and keeps its token from another path", async (t) => {
  const server = new Server();
  await server.start();
  const node = await server.enrol("web-1", "linux", ["web"]);
  await server.enrol("db-1");
  // Any request outside these is a 404, which fails the test.
  const page = await newPage(t, await proxy(t, { "/osq/": server.url, "/other/": server.url }));
  t.after(() => server.remove());
  await page.goto("/osq/");
  await page.getByLabel("API token").fill(ADMIN_TOKEN);
  await button(page, "Sign in").click();
  await page.getByLabel("SQL").fill("SELECT n FROM t");
  await button(page, "web 1").click();
  await button(page, "Run").click();
  await node.answer(await idOnScreen(page), [{ n: "1" }]);
  await page.reload();
  await becomes(() => gridLines(page), ["Node|n", "web-1|1"]);
  assert.match(String((await download(page, "Download CSV")).bytes), /web-1,1,,1\n$/);

  await page.goto("/other/");
  await page.getByLabel("API token").waitFor();
});
