import assert from "node:assert/strict";
import { becomes, button, download, gridLines, scenario, shows, signIn } from "./harness/browser";

scenario("100,000 rows are sorted as they come, filtered and downloaded", async (page, server) => {
  const [early, late] = [await server.enrol("early"), await server.enrol("late")];
  const { id } = await server.api("POST", "/queries", { query: "SELECT 1", all: true });
  const rows = (from: number) =>
    Array.from({ length: 50_000 }, (_, n) => ({ name: `p${2 * n + from}` }));
  const top = async () => (await gridLines(page)).slice(1, 4);
  await early.answer(id, rows(0));
  await signIn(page, `/queries/${id}?sort=-2`);
  await becomes(top, ["early|p99998", "early|p99996", "early|p99994"]);
  await late.answer(id, rows(1));
  await shows(page, "100,000 rows from 2 nodes");
  await becomes(top, ["late|p99999", "early|p99998", "late|p99997"]);
  await page.getByRole("grid").press("End");
  await becomes(async () => (await gridLines(page)).at(-1), "early|p0");
  assert.ok((await gridLines(page)).length < 100);

  await page.getByLabel("Filter the rows").fill("p9999");
  await shows(page, "11 shown of");
  await button(page.getByRole("grid"), "name").click();
  await becomes(top, ["early|p99990", "early|p99992", "early|p99994"]);
  await button(page, "Download CSV").click();
  const csv = String((await download(page, "All 100,000 rows, as CSV")).bytes);
  assert.equal(csv.trimEnd().split("\n").length, 100_001);
});

scenario("a CSV has the columns that the page has no room for", async (page, server) => {
  const [narrow, wide] = [await server.enrol("narrow"), await server.enrol("wide")];
  const { id } = await server.api("POST", "/queries", { query: "SELECT 1", all: true });
  await narrow.answer(id, [{ c7: "only" }]);
  await wide.answer(id, [
    Object.fromEntries(Array.from({ length: 102 }, (_, n) => [`c${n}`, `${n}`])),
  ]);
  await signIn(page, `/queries/${id}`);
  await shows(page, "Only the first 100 columns are shown.");
  const csv = String((await download(page, "Download CSV")).bytes);
  assert.ok(csv.endsWith(",100,101\n"), csv);
  assert.equal(csv, server.command("query", "results", id, "--format", "csv"));
});
