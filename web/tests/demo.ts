import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { existsSync, readFileSync } from "node:fs";
import { test } from "node:test";
import { becomes, button, download, link, newPage, shows } from "./harness/browser";
import { qdispatch } from "./harness/process";

test("the demo's link signs in once, its screens fit a phone, and it carves", async (t) => {
  const demo = await qdispatch(["demo"], /(http\S+sign-in\?code=\S+)\s/);
  const { origin } = new URL(demo.found);
  const page = await newPage(t, origin);
  const stranger = await newPage(t, origin, /status of 4\d\d.*demo\/sign-in/);
  t.after(() => demo.stop("SIGINT"));
  for (const name of ["app.js", "app.css"]) {
    const served = await (await fetch(`${origin}/page/${name}`)).text();
    const built = readFileSync(`../server/page/${name}`, "utf8");
    assert.ok(served === built, `the binary has an older ${name}: run cargo build`);
  }

  await page.setViewportSize({ width: 360, height: 740 });
  await page.goto(demo.found);
  await button(page, "Users").click();
  assert.equal(page.url(), `${origin}/#/`);
  await stranger.goto(demo.found);
  await shows(stranger, "That link did not sign you in");

  const fits = async () =>
    assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 360, page.url());
  await page.getByRole("button", { name: /^Linux/ }).click();
  await fits();
  await button(page, "Run").click();
  await page.getByRole("rowheader").first().waitFor();
  await fits();
  for (const screen of ["Queries", "Nodes", "Carves", "Tokens", "Audit", "Health"]) {
    await link(page, screen).click();
    await page.getByRole("heading", { name: screen, level: 1 }).waitFor();
    await page.locator(".list, .empty").waitFor();
    await fits();
  }
  await shows(page, "It is answering.");
  await becomes(
    async () => /^[\d.]+%$/.test(await page.locator(".figures strong").first().innerText()),
    true,
  );

  const background = () => page.evaluate(() => getComputedStyle(document.body).backgroundColor);
  assert.equal(await background(), "rgb(245, 246, 248)");
  await page.emulateMedia({ colorScheme: "dark" });
  await becomes(background, "rgb(15, 18, 23)");

  await page.goto("/#/queries?search=rerun");
  await page.getByRole("link", { name: "Logins" }).click();
  await shows(page, "This is a rerun of “Logins”");

  await page.goto("/#/carves/new");
  await page.getByLabel("Full path").fill("/etc/passwd");
  await button(page, "database 16").click();
  await button(page, "Carve").click();
  await button(page, "16 done").waitFor();
  const { bytes } = await download(page, "Download the archive of db-01.iad.example");
  assert.match(String(execFileSync("tar", ["-xOf", "-"], { input: bytes })), /db-01\.iad/);
  await fits();

  const folder = demo.output().match(/--data-dir '(.*)\/data'/)?.[1] ?? "";
  assert.ok(existsSync(folder), demo.output());
  await page.close();
  await demo.stop("SIGINT");
  assert.ok(!existsSync(folder));
});
