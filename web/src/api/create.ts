// Creating queries and carves, and remembering what the server warned of.

import { navigate, param, route } from "../lib/router";
import { stored } from "../lib/stored";
import { isPassing, send } from "./client";
import type { Doubts } from "./types";

const MOST_REMEMBERED = 50;
/** The server gives these only once, and they matter for as long as the results do. */
const remembered = stored<[string, Doubts][]>("doubts", [], "browser");
/** The last request that may or may not have taken effect, and its key. */
const unsettled = stored<{ request: string; key: string; at: number } | null>(
  "unsettled",
  null,
  "tab",
);
/** Any later, the same request is a new question, which the old results would not answer. */
const RETRY_WITHIN_MS = 15 * 60_000;
/** What a link can pass on to another browser. */
const HEARSAY: Doubts = {
  unmatched: [],
  warnings: [
    "whoever ran this was warned that it may miss some nodes, or not do what was meant: ask them why",
  ],
};

export function doubtsOf(id: string): Doubts | undefined {
  const isLinked = route.value.path.endsWith(id) && param("warned");
  return remembered.value.find((entry) => entry[0] === id)?.[1] ?? (isLinked ? HEARSAY : undefined);
}

/** The address of a query or a carve. */
export function addressOf(kind: "queries" | "carves", id: string): string {
  return `/${kind}/${id}${doubtsOf(id) ? "?warned=1" : ""}`;
}

/** Sends the request, and opens what it made. A query that is sent again is made only once. */
export async function create(kind: "queries" | "carves", url: string, body: object, from?: string) {
  const request = JSON.stringify([url, body]);
  const [last, at] = [unsettled.value, Date.now()];
  const key = last?.request === request && at - last.at < RETRY_WITHIN_MS ? last.key : randomKey();
  unsettled.value = { request, key, at };
  const headers = kind === "queries" ? { "Idempotency-Key": key } : undefined;
  const made = await send<Doubts & { id: string }>("POST", url, { body, headers }).catch(
    (error) => {
      if (!isPassing(error)) throw error;
      const advice =
        kind === "queries"
          ? "Nothing is lost: try again, and it will run only once."
          : "The carve may have been made, so look in the list before you try again.";
      throw new Error(`${error.message}. ${advice}`);
    },
  );
  unsettled.value = null;

  // A query that is run again misses whatever the first one missed.
  const earlier = from ? doubtsOf(from) : undefined;
  const unmatched = [...(earlier?.unmatched ?? []), ...made.unmatched];
  const warnings = [...new Set([...(earlier?.warnings ?? []), ...made.warnings])];
  if (unmatched.length || warnings.length) {
    const entry: [string, Doubts] = [made.id, { unmatched, warnings }];
    remembered.value = [entry, ...remembered.value].slice(0, MOST_REMEMBERED);
  }
  navigate(addressOf(kind, made.id));
}

// `randomUUID` is missing from a page that came over plain HTTP.
function randomKey(): string {
  return crypto.getRandomValues(new Uint32Array(4)).join("-");
}
