// One node's answer, with each row exactly as the node sent it.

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

export function answerOf(json: string): Answer {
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
