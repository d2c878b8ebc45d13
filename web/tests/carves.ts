import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import {
  becomes,
  button,
  download,
  idOnScreen,
  link,
  scenario,
  shows,
  signIn,
} from "./harness/browser";

scenario(
  "a file is carved by tag, and a large archive goes straight to a file",
  async (page, server) => {
    const [small, large] = [Buffer.alloc(5000, "small\xff"), Buffer.alloc(32 << 20, "large")];
    await server.enrol("db-1");
    const [first, second, third] = [
      await server.enrol("../web 1", "linux", ["web"]),
      await server.enrol("web-2", "linux", ["web"]),
      await server.enrol("web-3", "linux", ["web"]),
    ];
    // A headless browser cannot ask where to save, so the answer is a file in its own storage.
    await page.addInitScript(() => {
      window.showSaveFilePicker = async () =>
        (await navigator.storage.getDirectory()).getFileHandle("saved", { create: true });
    });
    await signIn(page, "/carves");
    await shows(page, "No carves yet");
    await link(page, "New carve").click();
    await page.getByLabel("Full path").fill("/etc/hosts");
    await button(page, "web 3").click();
    await button(page, "Carve").click();
    const id = await idOnScreen(page);
    await button(page, "3 waited for").waitFor();
    await first.upload(id, small);
    await second.upload(id, large);
    await third.answer(id, []);
    await shows(page, "Ended, 1 without the file");

    assert.deepEqual(await download(page, "Download the archive of ../web 1"), {
      name: `carve-${id}-2-.._web_1.tar`,
      bytes: small,
    });
    await button(page, "Download the archive of web-2").click();
    const savedHash = async () => {
      const handle = await (await navigator.storage.getDirectory()).getFileHandle("saved");
      const bytes = await (await handle.getFile()).arrayBuffer();
      return [...new Uint8Array(await crypto.subtle.digest("SHA-256", bytes))];
    };
    await becomes(() => page.evaluate(savedHash), [...createHash("sha256").update(large).digest()]);

    await button(page, "1 no such file").click();
    await becomes(() => page.locator("td.lead").allTextContents(), ["web-3"]);
    await page.goto(`/#/queries/${id}`);
    await link(page, "Open the carve").waitFor();
  },
);
