// Creating queries and carves.

import { navigate } from "../lib/router";
import { stored } from "../lib/stored";
import { isPassing, send } from "./client";

/** The last request that may or may not have taken effect, and its key. */
const unsettled = stored<{ request: string; key: string; at: number } | null>(
  "unsettled",
  null,
  "tab",
);
/** Any later, the same request is a new question, which the old results would not answer. */
const RETRY_WITHIN_MS = 15 * 60_000;

/** Sends the request, and opens what it made. A query that is sent again is made only once. */
export async function create(kind: "queries" | "carves", url: string, body: object) {
  const request = JSON.stringify([url, body]);
  const [last, at] = [unsettled.value, Date.now()];
  const key = last?.request === request && at - last.at < RETRY_WITHIN_MS ? last.key : randomKey();
  unsettled.value = { request, key, at };
  const headers = kind === "queries" ? { "Idempotency-Key": key } : undefined;
  const made = await send<{ id: string }>("POST", url, { body, headers }).catch((error) => {
    if (!isPassing(error)) throw error;
    const advice =
      kind === "queries"
        ? "Nothing is lost: try again, and it will run only once."
        : "The carve may have been made, so look in the list before you try again.";
    throw new Error(`${error.message}. ${advice}`);
  });
  unsettled.value = null;
  navigate(`/${kind}/${made.id}`);
}

// `randomUUID` is missing from a page that came over plain HTTP.
function randomKey(): string {
  return crypto.getRandomValues(new Uint32Array(4)).join("-");
}
