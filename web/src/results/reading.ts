// Reading a query's results from the server, with each row exactly as its node sent it.

import { api, sendForText } from "../api/client";
import type { Result } from "../api/types";
import { Scanner } from "./scanner";

export interface Answer {
  result: Result;
  /** The whole result, as the server wrote it. */
  json: string;
  /** The JSON of its rows: an array, or null. */
  rows: string;
}

export interface Row {
  names: string[];
  cells: string[];
}

export async function readAnswers(id: string, after?: string, signal?: AbortSignal) {
  const url = api(["queries", id, "results"], { after, limit: 1000 });
  const page = new Scanner(await sendForText("GET", url, { signal }));
  const answers: Answer[] = [];
  let hasMore = false;
  page.each(() => {
    const key = page.text();
    if (key === "items") page.each(() => answers.push(answerOf(page.raw())));
    else if (page.raw() !== "null" && key === "next") hasMore = true;
  });
  return { answers, hasMore };
}

function answerOf(json: string): Answer {
  const scanner = new Scanner(json);
  const fields: Record<string, unknown> = {};
  let rows = "null";
  scanner.each(() => {
    const key = scanner.text();
    if (key === "rows") rows = scanner.raw();
    else fields[key] = JSON.parse(scanner.raw());
  });
  return { result: fields as unknown as Result, json, rows };
}

/** Calls `visit` with each row in turn, so that they need not all be in memory. */
export function eachRow(answer: Answer, visit: (row: Row) => void) {
  const scanner = new Scanner(answer.rows);
  scanner.each(() => {
    const row: Row = { names: [], cells: [] };
    scanner.each(() => {
      row.names.push(scanner.text());
      row.cells.push(scanner.text());
    });
    visit(row);
  });
}
