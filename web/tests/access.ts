import assert from "node:assert/strict";
import { becomes, button, link, scenario, shows, signIn } from "./harness/browser";
import { ADMIN_TOKEN } from "./harness/server";

scenario("each role is offered only what it may do", async (page, server) => {
  await server.enrol("web-1", "linux", ["web"]);
  const id = await server.query("SELECT 1");
  const onQuery = ["Cancel", "Edit as new", "Run again"];
  const offers = {
    read: ["Queries Nodes Health", [], []],
    run: ["New query Queries Nodes Health", onQuery, ["Query this node"]],
    admin: [
      "New query Queries Nodes Carves Tokens Audit Health",
      onQuery,
      ["Remove", "Carve a file", "Query this node", "✕", "Add tag"],
    ],
  };
  for (const [role, expected] of Object.entries(offers)) {
    await signIn(page, `/queries/${id}`, await server.token(role));
    await shows(page, "Waiting for the first answer");
    const links = (await page.locator("nav a").allTextContents()).join(" ");
    const actions = await page.locator(".actions button").allTextContents();
    await page.goto("/#/nodes/1");
    await shows(page, "Maker of web-1");
    assert.deepEqual(
      [links, actions, await page.locator("main button").allTextContents()],
      expected,
    );
    await page.goto("/#/tokens");
    await shows(page, role === "admin" ? "Make token" : "This needs the role admin");
    await button(page, "Sign out").click();
  }
});

scenario(
  "a token is made, used, shared between tabs, revoked and forgotten",
  async (page, server) => {
    const addresses: string[] = [];
    page.on("request", (request) => addresses.push(request.url()));
    await page.goto("/");
    await page.getByLabel("API token").fill("not-a-tökén");
    await button(page, "Sign in").click();
    await shows(page, "The server does not know that token.");
    await signIn(page, "/tokens", `\ufeff Bearer ${ADMIN_TOKEN} `);
    await shows(page, "No named tokens yet");
    await page.getByLabel("Name").fill("Zoe");
    await page.getByLabel("Role").selectOption("run");
    await button(page, "Make token").click();
    const token = (await page.locator(".secret").textContent()) ?? "";

    const tab = await page.context().newPage();
    await tab.goto("/#/audit");
    await button(tab, "Make a token").click();
    await shows(tab.getByRole("dialog"), '"role": "run"');
    await button(page, "Sign out").click();
    await tab.getByLabel("API token").waitFor();
    await tab.close();

    await signIn(page, "/", token);
    await shows(page, "zoe · run");
    await page.getByLabel("SQL").fill("SELECT 'kept'");
    await server.api("DELETE", "/tokens/zoe");
    await link(page, "Queries").click();
    await shows(page, "The server no longer takes your token.");
    const again = await server.api<{ token: string }>("POST", "/tokens", {
      name: "zoe",
      role: "admin",
    });
    await signIn(page, "/", again.token);
    await shows(page.getByLabel("SQL"), "SELECT 'kept'");

    await server.token("read");
    await link(page, "Tokens").click();
    await button(page, "Revoke a-read").click();
    await button(page, "Revoke").click();
    await button(page, "Revoke a-read").waitFor({ state: "detached" });
    await button(page, "Sign out").click();
    const kept = () => [sessionStorage, localStorage].flatMap((store) => Object.values(store));
    await becomes(() => page.evaluate(kept), ['"ended"']);
    assert.deepEqual(await page.context().cookies(), []);
    const traces = [...addresses, server.log()].join();
    assert.ok(!traces.includes(token) && !traces.includes(ADMIN_TOKEN));
  },
  /status of 401/,
);
