import assert from "node:assert/strict";
import { becomes, button, gridLines, idOnScreen, scenario, shows, signIn } from "./harness/browser";

scenario(
  "a lost reply or a restart loses no SQL and no row, and repeats nothing",
  async (page, server) => {
    const [first, second] = [
      await server.enrol("web-1", "linux", ["web"]),
      await server.enrol("web-2", "linux", ["web"]),
    ];
    await server.enrol("db-1");
    await signIn(page);
    await page.getByLabel("SQL").fill("SELECT n FROM t");
    await button(page, "web 2").click();
    await server.kill();
    await button(page, "Run").click();
    await shows(page.getByRole("alert"), "The server did not answer.");
    await server.start();
    await page.reload();
    await shows(page.getByLabel("SQL"), "SELECT n FROM t");

    await page.route("**/api/v1/queries", (route) => route.fetch().then(() => route.abort()), {
      times: 1,
    });
    await button(page, "Run").click();
    await shows(page, "try again, and it will run only once");
    await button(page, "Run").click();
    const id = await idOnScreen(page);
    assert.deepEqual(await first.offered(), ["SELECT n FROM t"]);

    await first.answer(id, [{ n: "1" }]);
    await becomes(() => gridLines(page), ["Node|n", "web-1|1"]);
    await server.kill();
    await shows(page, "What you see may be out of date.");
    await server.start();
    await second.answer(id, [{ n: "2" }]);
    await becomes(() => gridLines(page), ["Node|n", "web-1|1", "web-2|2"]);
    await shows(page, "Completed");
    await becomes(() => page.getByRole("alert").count(), 0);
  },
  /net::ERR_/,
);
