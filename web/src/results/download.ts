// A query's results as files, in the command line's formats. A whole file is read from the server
// again, so it does not depend on what the page holds.

import type { Query, Result } from "../api/types";
import { save } from "../lib/save";
import { csvLine, hostOf, jsonLine, spreadsheetCell } from "../lib/text";
import { type Answer, eachRow, type Row } from "./answer";
import { Columns } from "./columns";
import { readAnswers } from "./reading";
import type { Line, Snapshot } from "./table";

const OWN_COLUMNS = ["node_id", "node_host", "node_rows", "node_error"];
/** The most that SQLite, and so osquery, can return. Each column lengthens every line. */
const MOST_CSV_COLUMNS = 2000;

export interface Job {
  query: Query;
  /** The columns that the page has found so far. */
  columns: string[];
  onProgress(answers: number): void;
}

/** The pages of a query's first `most` answers. */
async function* pagesOf({ query, onProgress }: Job, most = Infinity): AsyncGenerator<Answer[]> {
  let after: string | undefined;
  for (let read = 0; read < most; ) {
    onProgress(read);
    const { answers, hasMore } = await readAnswers(query.id, after);
    yield answers.slice(0, most - read);
    if (!hasMore) return;
    after = answers.at(-1)?.result.cursor;
    read += answers.length;
  }
}

/** A file has no line for a node that has not answered, so its name says if there is one. */
function nameOf(query: Query, answers: number, ending: string): string {
  const part = answers < query.expected ? `-${answers}-of-${query.expected}-nodes` : "";
  return `query-${query.id}${part}${ending}`;
}

export async function downloadJsonLines(job: Job) {
  const parts: Blob[] = [];
  let count = 0;
  for await (const answers of pagesOf(job)) {
    parts.push(new Blob([answers.map(({ json }) => `${jsonLine(json)}\n`).join("")]));
    count += answers.length;
  }
  save(nameOf(job.query, count, ".jsonl"), new Blob(parts));
}

/** The header needs every node's columns, so the results are read again if one turns out new. */
export async function downloadCsv(job: Job, most = Infinity): Promise<void> {
  const columns = new Columns(MOST_CSV_COLUMNS);
  columns.shapeOf(job.columns);
  const width = columns.names.length;
  const parts = [new Blob([csvLine(headerOf(columns.names))])];
  let count = 0;
  for await (const answers of pagesOf(job, most)) {
    for (const answer of answers) eachRow(answer, ({ names }) => columns.shapeOf(names));
    count += answers.length;
    refuseIfOverfull(columns);
    if (columns.names.length > width) continue;
    parts.push(new Blob([answers.flatMap((answer) => linesOf(answer, columns)).join("")]));
  }
  if (columns.names.length > width) return downloadCsv({ ...job, columns: columns.names }, count);
  save(nameOf(job.query, count, ".csv"), new Blob(parts));
}

/** Just these lines, in their order. The file's name says that it is not the whole. */
export function downloadLines(query: Query, table: Snapshot, lines: Line[]) {
  const columns = new Columns(MOST_CSV_COLUMNS);
  columns.shapeOf(table.columns.names);
  for (const { shape } of lines) columns.shapeOf(shape?.names ?? []);
  refuseIfOverfull(columns);
  const counts = new Map<Result, number>();
  for (const { result } of table.rows) counts.set(result, (counts.get(result) ?? 0) + 1);
  const records = lines.map(({ result, shape, cells }) =>
    recordOf(result, counts.get(result) ?? 0, { names: shape?.names ?? [], cells }, columns),
  );
  const rows = lines.filter(({ shape }) => shape).length;
  const name = nameOf(query, table.answers, `-${rows}-of-${table.rows.length}-rows.csv`);
  save(name, new Blob([csvLine(headerOf(columns.names)), records.join("")]));
}

function refuseIfOverfull(columns: Columns) {
  if (!columns.isOverfull) return;
  throw new Error(`the results have over ${MOST_CSV_COLUMNS} columns: download JSON Lines`);
}

/** Names that all differ as printed, so that no node's column can pass for one of ours. */
function headerOf(names: string[]): string[] {
  const taken = new Set<string>();
  return [...OWN_COLUMNS, ...names].map((name) => {
    let unique = name;
    for (let number = 2; taken.has(spreadsheetCell(unique)); number++) unique = `${name}_${number}`;
    taken.add(spreadsheetCell(unique));
    return unique;
  });
}

/** A line for each row, or one for a node that has none. */
function linesOf(answer: Answer, columns: Columns): string[] {
  const rows: Row[] = [];
  eachRow(answer, (row) => rows.push(row));
  const shown = rows.length ? rows : [{ names: [], cells: [] }];
  return shown.map((row) => recordOf(answer.result, rows.length, row, columns));
}

/** `rows` is how many the node has in all. */
function recordOf(result: Result, rows: number, { names, cells }: Row, columns: Columns): string {
  const { places } = columns.shapeOf(names);
  const count = result.error === null ? String(rows) : "";
  const own = [String(result.node_id), hostOf(result), count, result.error ?? ""];
  return csvLine([
    ...own,
    ...columns.names.map((_, column) => cells[places.get(column) ?? -1] ?? ""),
  ]);
}
