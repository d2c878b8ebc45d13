// Signed out means signed out.

import assert from "node:assert/strict";
import { test } from "node:test";
import type { Page } from "playwright-core";
import { becomes, button, link, newPage, scenario, shows, signIn } from "./harness/browser";
import { Server } from "./harness/server";
import { proxy, site } from "./harness/sites";

/** Waits until any answer to what the tab asked of the others, as it loaded, has come. */
async function staysSignedOut(page: Page, admin: Page) {
  await page.getByLabel("API token").waitFor();
  const later = await admin.context().newPage();
  await later.goto(admin.url());
  await later.getByRole("navigation").waitFor();
  await later.close();
  assert.equal(await page.getByLabel("API token").count(), 1);
}

for (const isCached of [false, true]) {
  const how = isCached ? "from the back/forward cache" : "by loading again";
  test(`a tab that comes back ${how} after a sign-out has no identity`, async (t) => {
    const server = new Server();
    await server.start();
    // Chromium keeps no page whose replies say `no-store`, but other browsers do.
    const url = await proxy(t, { "/": server.url }, isCached ? "cache-control" : undefined);
    const elsewhere = await site(t, (_, reply) => reply.end("Another site"));
    const first = await newPage(t, url, undefined, { elsewhere, hasBackForwardCache: isCached });
    t.after(() => server.remove());
    await signIn(first, "/health");
    const second = await first.context().newPage();
    await second.addInitScript(() => {
      addEventListener("pageshow", ({ persisted }) =>
        Object.assign(window, { wasCached: persisted }),
      );
      // A tab that is listening would be put out of the cache by the news of the sign-out.
      globalThis.BroadcastChannel = class extends BroadcastChannel {
        constructor(name: string) {
          super(name);
          addEventListener("pagehide", () => this.close());
        }
      };
    });
    await second.goto("/#/tokens");
    await shows(second, "No named tokens yet");
    await second.goto(elsewhere);
    await button(first, "Sign out").click();
    await first.getByLabel("API token").waitFor();

    // Playwright loses track of a page that comes from the cache, so this asks Chromium itself.
    const devtools = await second.context().newCDPSession(second);
    const value = async (expression: string) =>
      (await devtools.send("Runtime.evaluate", { expression })).result.value;
    await value("history.back()");
    await becomes(() => value("document.title"), "Sign in · qdispatch");
    assert.equal(await value("window.wasCached"), isCached);
    assert.doesNotMatch(await value("JSON.stringify(sessionStorage)"), /admin-token/);
    await first.reload();
    await first.getByLabel("API token").waitFor();
  });
}

scenario(
  "a revoked tab gains no identity, and neither a draft nor a dead secret is left on show",
  async (page, server) => {
    await server.enrol("web-1");
    const admin = await page.context().newPage();
    await admin.goto("/");
    await signIn(page, "/", await server.token("run"));
    await page.getByLabel("SQL").fill("SELECT 'private'");
    await signIn(admin);
    await shows(admin, "Or start from");
    await server.api("DELETE", "/tokens/a-run");
    await shows(page, "The server no longer takes your token.");
    await page.reload();
    await staysSignedOut(page, admin);

    await signIn(page);
    await shows(page, "Or start from");
    await link(admin, "Tokens").click();
    await admin.getByLabel("Name").fill("short-lived");
    await button(admin, "Make token").click();
    await admin.locator(".secret").waitFor();
    await button(admin, "Revoke short-lived").click();
    await button(admin, "Revoke").click();
    await admin.locator(".secret").waitFor({ state: "detached" });

    await button(admin, "Sign out").click();
    await page.getByLabel("API token").waitFor();
    await signIn(admin);
    await page.reload();
    await staysSignedOut(page, admin);
  },
  /status of 401/,
);
