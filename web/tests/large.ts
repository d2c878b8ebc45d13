import assert from "node:assert/strict";
import {
  becomes,
  button,
  download,
  gridLines,
  held,
  scenario,
  shows,
  signIn,
} from "./harness/browser";

scenario("100,000 rows are sorted as they come, filtered and downloaded", async (page, server) => {
  const [early, late] = await server.enrolEach("early", "late");
  const id = await server.query("SELECT 1");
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
  const [narrow, wide] = await server.enrolEach("narrow", "wide");
  const id = await server.query("SELECT 1");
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

scenario(
  "a search says that nothing matches only once it has looked everywhere",
  async (page, server) => {
    const node = await server.enrol("web-1");
    const id = await server.query("SELECT 'needle'");
    await server.query("SELECT 'hay'");
    // The server may end a page early. Here each ends after one query.
    await page.route(/queries\?limit=1000/, (route) =>
      route.fallback({ url: route.request().url().replace("limit=1000", "limit=1") }),
    );
    await signIn(page, "/queries");
    const second = await held(page, "**/queries?*after=*");
    await page.getByLabel("Search by SQL").fill("needle");
    await shows(page, "Still looking: 0 found in the first 1…");
    await second.release();
    await becomes(() => page.locator("tbody a").allTextContents(), ["SELECT 'needle'"]);
    await page.getByLabel("Search by SQL").fill("thread");
    await shows(page, "No query matches");

    await node.answer(
      id,
      Array.from({ length: 600 }, (_, n) => ({ name: `p${n}` })),
    );
    await page.goto(`/#/queries/${id}?by=name`);
    await shows(page, "These are the first 500 of 600 values.");
    const counts = await held(page, "**/counts?*limit=100000");
    await page.getByLabel("Find a value").fill("p9");
    await counts.arrived;
    assert.equal(await page.getByText("No value matches").count(), 0);
    await counts.release();
    await shows(page, "p99");
    await page.getByLabel("Find a value").fill("p");
    const first = async () => (await page.locator("td.value").allTextContents()).slice(0, 3);
    await becomes(first, ["p0", "p1", "p2"]);
    await page.goto(`/#/queries/${id}?by=other`);
    await shows(page, "1 node with rows that lack a column. That leaves out 600 rows.");
  },
);
