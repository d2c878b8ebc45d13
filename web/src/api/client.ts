// Requests to the API. The token goes in a header, and nowhere else.

import { signal } from "@preact/signals";

export const token = signal<string | null>(null);
/** Why the server stopped taking the token. */
export const rejection = signal<string | null>(null);

/** Nothing that was asked with a token outlasts it, not even a download. */
let session = new AbortController();
token.subscribe(() => {
  session.abort();
  session = new AbortController();
});

/** Longer than the server's own limits, so that its reason arrives first. */
const PATIENCE_MS = { read: 30_000, change: 130_000 };

export class ApiError extends Error {
  /** `status` is 0 if no reply came. */
  constructor(
    readonly status: number,
    message: string,
    /** The true count, if it was not `expect_nodes`. */
    readonly nodes?: number,
  ) {
    super(message);
  }
}

/** Whether the same request may work later. */
export function isPassing(error: unknown): boolean {
  return error instanceof ApiError && (error.status === 0 || error.status >= 500);
}

export type Params = Record<string, string | number | string[] | null | undefined>;

/**
 * A path under api/v1, in which each part stays one segment. A blank parameter is left out, unless
 * it is in a list. The path is relative, since a proxy may serve the page under one of its own.
 */
export function api(parts: (string | number)[], params: Params = {}): string {
  if (parts.some((part) => part === "." || part === "..")) {
    throw new Error("a browser cannot send “.” or “..” as a name");
  }
  const pairs = Object.entries(params).flatMap(([name, values]) =>
    values === "" ? [] : [values ?? []].flat().map((value) => [name, String(value)]),
  );
  const search = pairs.length ? `?${new URLSearchParams(pairs)}` : "";
  return `api/v1/${parts.map(encodeURIComponent).join("/")}${search}`;
}

interface Options {
  body?: unknown;
  signal?: AbortSignal;
  headers?: Record<string, string>;
  /** In place of the session's token. */
  bearer?: string;
}

/** Gives a successful reply whose body has yet to be read. */
export async function open(method: string, url: string, options: Options = {}): Promise<Response> {
  const bearer = options.bearer ?? token.peek();
  const headers = new Headers(options.headers);
  // A header takes one character for each byte, and the server reads them as UTF-8.
  const bytes = String.fromCharCode(...new TextEncoder().encode(bearer ?? ""));
  if (bearer) headers.set("Authorization", `Bearer ${bytes}`);
  const body = options.body === undefined ? null : JSON.stringify(options.body);
  if (body) headers.set("Content-Type", "application/json");

  const signals = [options.signal, options.bearer === undefined ? session.signal : undefined];
  const init = {
    method,
    headers,
    body,
    signal: AbortSignal.any(signals.flatMap((it) => it ?? [])),
  };
  const reply = await fetch(url, { ...init, cache: "no-store", redirect: "error" }).catch(lost);
  if (reply.ok) return reply;
  const failure = await reply.json().catch(() => null);
  const cause = typeof failure?.error === "string" ? failure.error : `HTTP status ${reply.status}`;
  if (reply.status === 401 && bearer && bearer === token.peek()) {
    rejection.value = "The server no longer takes your token. Sign in again to carry on.";
    token.value = null;
  }
  throw new ApiError(reply.status, cause, failure?.nodes);
}

export async function sendForText(method: string, url: string, options: Options): Promise<string> {
  const late = AbortSignal.timeout(method === "GET" ? PATIENCE_MS.read : PATIENCE_MS.change);
  const signal = options.signal ? AbortSignal.any([options.signal, late]) : late;
  return (await open(method, url, { ...options, signal })).text().catch(lost);
}

export async function send<T>(method: string, url: string, options: Options = {}): Promise<T> {
  return JSON.parse((await sendForText(method, url, options)) || "null");
}

export function get<T>(url: string, signal?: AbortSignal): Promise<T> {
  return send("GET", url, { signal });
}

function lost(): never {
  throw new ApiError(0, "the server did not answer");
}
