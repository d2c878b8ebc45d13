import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { after, type TestContext, test } from "node:test";
import { type Browser, chromium, type Locator, type Page, type Route } from "playwright-core";
import { ADMIN_TOKEN, Server } from "./server";

const PATIENCE_MS = 30_000;
/** By whether it has the back/forward cache, which Playwright turns off. */
const browsers = new Map<boolean, Promise<Browser>>();
after(async () => {
  for (const browser of browsers.values()) await (await browser).close();
});

interface Options {
  /** Another origin that the test goes to. */
  elsewhere?: string;
  hasBackForwardCache?: boolean;
}

/**
 * A page with no history. Its test fails on any exception, console error, breach of the
 * Content-Security-Policy or request to another site, but for the errors that `expected` matches.
 */
export async function newPage(
  t: TestContext,
  url: string,
  expected?: RegExp,
  { elsewhere, hasBackForwardCache = false }: Options = {},
): Promise<Page> {
  const launched =
    browsers.get(hasBackForwardCache) ??
    chromium.launch({
      executablePath: process.env.CHROMIUM,
      args: [
        "--disable-gpu",
        "--disable-quic",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
      ],
      ignoreDefaultArgs: hasBackForwardCache ? ["--disable-back-forward-cache"] : [],
    });
  browsers.set(hasBackForwardCache, launched);
  const context = await (await launched).newContext({ baseURL: url });
  context.setDefaultTimeout(PATIENCE_MS);
  const faults: string[] = [];
  context.on("weberror", (error) => faults.push(String(error.error().stack)));
  context.on("dialog", (dialog) => faults.push(`a dialog: ${dialog.message()}`));
  context.on("console", (message) => {
    const text = `${message.text()} ${message.location().url}`;
    if (message.type() === "error" && !expected?.test(text)) faults.push(text);
  });
  context.on("request", (request) => {
    if (![url, elsewhere].includes(new URL(request.url()).origin))
      faults.push(`a request to ${request.url()}`);
  });
  t.after(async () => {
    await context.close();
    assert.deepEqual(faults, []);
  });
  return context.newPage();
}

/** A test with a server of its own. */
export function scenario(
  name: string,
  body: (page: Page, server: Server) => Promise<void>,
  expected?: RegExp,
) {
  test(name, async (t) => {
    const server = new Server();
    await server.start();
    const page = await newPage(t, server.url, expected);
    try {
      await body(page, server);
    } finally {
      await page.context().close();
      await server.remove();
    }
  });
}

export async function signIn(page: Page, address = "/", token = ADMIN_TOKEN) {
  await page.goto(`/#${address}`);
  await page.getByLabel("API token").fill(token);
  await page.keyboard.press("Enter");
  await page.getByRole("navigation").waitFor();
}

export function button(within: Page | Locator, name: string): Locator {
  return within.getByRole("button", { name, exact: true });
}

export function link(within: Page | Locator, name: string): Locator {
  return within.getByRole("link", { name, exact: true });
}

export function shows(within: Page | Locator, text: string | RegExp): Promise<void> {
  return within.getByText(text).first().waitFor();
}

export async function paste(box: Locator, text: string) {
  await box.evaluate((input, text) => {
    const clipboardData = new DataTransfer();
    clipboardData.setData("text", text);
    input.dispatchEvent(new ClipboardEvent("paste", { clipboardData }));
  }, text);
}

/** Waits until `read` gives the value. */
export async function becomes<T>(read: () => Promise<T>, expected: T) {
  const deadline = Date.now() + PATIENCE_MS;
  for (;;) {
    try {
      return assert.deepEqual(await read(), expected);
    } catch (error) {
      if (Date.now() > deadline) throw error;
      await new Promise((resolve) => setTimeout(resolve, 25));
    }
  }
}

/** Keeps the next request to such an address from the server, as a slow network would. */
export async function held(page: Page, address: string) {
  let arrive: (route: Route) => void;
  const arrived = new Promise<Route>((resolve) => {
    arrive = resolve;
  });
  let isTaken = false;
  // With `times`, Playwright would let go of the request as it drops the handler.
  await page.route(address, (route) => {
    if (isTaken) return route.fallback();
    isTaken = true;
    arrive(route);
  });
  return {
    arrived: page.waitForRequest(address).then(() => arrived),
    release: async () => (await arrived).continue(),
  };
}

/** The lines of the results that are in the document, with `|` between their cells. */
export function gridLines(page: Page): Promise<string[]> {
  return page.locator(".grid tr[aria-rowindex]").evaluateAll((rows) =>
    rows.map((row) =>
      [...row.children]
        .map((cell) => cell.textContent)
        .join("|")
        .replace(/\|+$/, ""),
    ),
  );
}

/** The id of the query or carve on screen, once that is not `other`. */
export async function idOnScreen(page: Page, other = ""): Promise<string> {
  const idOf = (url: URL | string) => String(url).match(/[0-9a-f-]{36}/)?.[0] ?? other;
  await page.waitForURL((url) => idOf(url) !== other);
  return idOf(page.url());
}

export async function download(page: Page, name: string): Promise<{ name: string; bytes: Buffer }> {
  const [file] = await Promise.all([page.waitForEvent("download"), button(page, name).click()]);
  return { name: file.suggestedFilename(), bytes: readFileSync(await file.path()) };
}
