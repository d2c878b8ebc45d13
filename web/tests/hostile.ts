import assert from "node:assert/strict";
import {
  becomes,
  button,
  download,
  gridLines,
  link,
  scenario,
  shows,
  signIn,
} from "./harness/browser";

const MARKUP = "<img src=x onerror=alert(1)>";

scenario(
  "hostile rows, names, tags and errors stay text, on screen and in files",
  async (page, server) => {
    const first = await server.enrol(MARKUP, "linux", [MARKUP, "..", "a&tag=b#c"]);
    const second = await server.enrol("=cmd()\u202egpj.exe");
    const id = await server.query(`SELECT '${MARKUP}'`);
    await first.answer(
      id,
      String.raw`[{"name":"${MARKUP}","name":"=1+1","__proto__":"a;@b,\"c\"","2":12345678901234567890},
      {"node_host":"two\r\nlines\u001b[2J","${MARKUP}":{"a":[null,"]"]},"2":"-1"}]`,
    );
    await second.fail(id, `-${MARKUP}`);

    await signIn(page, `/queries/${id}`);
    await becomes(
      () => gridLines(page),
      [
        `Node|name|name|__proto__|2|node_host|${MARKUP}`,
        `${MARKUP}|${MARKUP}|=1+1|a;@b,"c"|12345678901234567890`,
        String.raw`${MARKUP}||||-1|two\r\nlines\u{1b}[2J|{"a":[null,"]"]}`,
      ],
    );
    const csv = String((await download(page, "Download CSV")).bytes);
    assert.ok(csv.includes(`,'=1+1,"a;'@b,""c""",`), csv);
    assert.equal(csv, server.command("query", "results", id, "--format", "csv"));
    const jsonLines = String((await download(page, "Download JSON Lines")).bytes);
    assert.equal(jsonLines, server.command("query", "results", id, "--format", "jsonl"));

    const isText = async (text: string) => {
      await shows(page.getByRole("main"), text);
      assert.equal(await page.locator("main img[src]").count(), 0);
    };
    await page.getByRole("rowheader").first().click();
    await isText("Node 1");
    await page.keyboard.press("Escape");
    await button(page, "1 failed").click();
    await isText(`-${MARKUP}`);
    await link(page, String.raw`=cmd()\u{202e}gpj.exe`).waitFor();
    for (const screen of ["New query", "Queries", "Audit", "Nodes"]) {
      await link(page, screen).click();
      await page.getByRole("heading", { name: screen, level: 1 }).waitFor();
      await isText(MARKUP);
    }
    await link(page, "a&tag=b#c").click();
    await becomes(() => page.locator("tbody tr").count(), 1);
    await link(page, MARKUP).first().click();
    await isText(`Maker of ${MARKUP}`);
    await button(page, "Remove the tag ..").click();
    await becomes(() => page.locator(".tag a").allTextContents(), [MARKUP, "a&tag=b#c"]);
  },
);

scenario("no name or error crowds out the others, or hides its node", async (page, server) => {
  const wide = "W".repeat(120);
  const nodes = [await server.enrol(wide, "linux", [wide]), await server.enrol(" ")];
  const { id } = await server.api("POST", "/queries", {
    query: "SELECT 1",
    all: true,
    created_by: wide.slice(20),
  });
  const carve = await server.api("POST", "/carves", { path: `/${wide}`, all: true });
  for (const node of nodes)
    for (const each of [id, carve.id]) await node.fail(each, wide.repeat(8));

  await signIn(page, "/health");
  const lists = ["/nodes", `/queries/${id}?show=failed`, `/carves/${carve.id}`];
  for (const address of [...lists, "/queries"]) {
    await page.goto(`/#${address}`);
    await page.reload();
    await (lists.includes(address) ? link(page, "id-2").waitFor() : shows(page, "Ended, 2 failed"));
    for (const width of [1200, 360]) {
      await page.setViewportSize({ width, height: 740 });
      const tooLarge = await page
        .locator("html, .card, tr")
        .evaluateAll((all) =>
          all
            .filter(
              (it) =>
                it.scrollWidth > it.clientWidth + 1 || (it.matches("tr") && it.clientHeight > 200),
            )
            .map((it) => `${it.tagName} ${it.className}`),
        );
      assert.deepEqual(tooLarge, [], `${address} at ${width}`);
    }
  }
});
