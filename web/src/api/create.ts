// Creating queries and carves.

import { announce } from "../lib/news";
import { randomKey } from "../lib/random";
import { navigate, route } from "../lib/router";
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

/** Sends the request, and gives the id of what it made. If it is sent again, that is made once. */
export async function create(url: string, body: object): Promise<string> {
  // A retry is the same request, whatever has become of the fleet.
  const request = JSON.stringify([url, { ...body, expect_nodes: undefined }]);
  const [last, at] = [unsettled.value, Date.now()];
  const key = last?.request === request && at - last.at < RETRY_WITHIN_MS ? last.key : randomKey();
  unsettled.value = { request, key, at };
  const headers = { "Idempotency-Key": key };
  const made = await send<{ id: string }>("POST", url, { body, headers }).catch((error) => {
    if (!isPassing(error)) throw error;
    throw new Error(`${error.message}. Nothing is lost: try again, and it will run only once.`);
  });
  unsettled.value = null;
  return made.id;
}

/** A function that opens what was made, or only says so if the user has since gone elsewhere. */
export function opener(noun: "query" | "carve"): (id: string) => void {
  const { path } = route.peek();
  return (id) => {
    const address = `/${noun === "query" ? "queries" : "carves"}/${id}`;
    if (route.peek().path === path) navigate(address);
    else announce({ tone: "good", words: `Your ${noun} was sent.`, address });
  };
}
