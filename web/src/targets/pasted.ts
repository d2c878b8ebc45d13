// The hosts in some pasted text: a list, or a table with a heading over them.

import { clipped } from "../lib/text";

/** Headings of a column of hosts, best first, by their letters and digits alone. */
const HEADINGS = (
  "nodehost hosthostname hostdisplayname hostidentifier hostname hostnames fqdn dnshostname " +
  "dnsname computername devicename machinename servername"
).split(" ");
/** These could head something else, such as owners or hypervisors, so one counts only alone. */
const VAGUE_HEADINGS = (
  "host hosts node nodes name names computer computers machine machines server servers device " +
  "devices vm vmname virtualmachine guest serialnumber hardwareserial uuid"
).split(" ");
const MOST_TITLE_LINES = 5;

export interface Pasted {
  hosts: string[];
  /** The cell that was taken for a heading. */
  heading?: string;
}

/** One that is not empty. */
interface Row {
  line: number;
  cells: string[];
}

/** It throws if it cannot tell which values are the hosts. */
export function hostsIn(pasted: string): Pasted {
  const text = pasted.replace(/\r\n?|[\u2028\u2029]/g, "\n").replace(/[\ufeff\u200b\u2060]/g, "");
  const rows = rowsOf(text, "\t;,");
  if (rows.length < 2) return { hosts: [...new Set(rows.flatMap(filled))] };

  // Only a table's own delimiter parts its cells: another may stand in a value with no quotes.
  const tables = [..."\t;,|"].map((delimiter) => belowTitle(rowsOf(text, delimiter)));
  const [first, ...rest] = tables.find(([top]) => top?.cells[1] !== undefined) ?? rows;
  const column = first && headedColumn(first);
  if (first === undefined || column === undefined) return { hosts: onlyColumn(rows) };

  const body = rest.filter((row) => row.cells.join() !== first.cells.join());
  const hosts = body.map(({ line, cells }) => {
    // A delimiter with no quotes moves each later value along.
    const mayHaveMoved = column > 0 || first.cells.length === 1;
    if (mayHaveMoved && cells.slice(first.cells.length).some(Boolean)) {
      throw new Error(`line ${line} has more values than there are headings`);
    }
    const host = cells[column];
    if (!host) throw new Error(`line ${line} has no host in column ${column + 1}`);
    return host;
  });
  return { hosts: [...new Set(hosts)], heading: first.cells[column] };
}

/** A title is a few lines of one value each, above a line of several headings. */
function belowTitle(rows: Row[]): Row[] {
  const start = rows.slice(0, MOST_TITLE_LINES + 1).findIndex((row) => filled(row).length > 1);
  const header = rows[start];
  const isTitled = header !== undefined && start > 0 && !rows.slice(0, start).some(hasHeading);
  return isTitled && headedColumn(header) !== undefined ? rows.slice(start) : rows;
}

function hasHeading(row: Row): boolean {
  return row.cells.some((cell) => HEADINGS.includes(wordOf(cell)));
}

function wordOf(cell: string): string {
  return cell.toLowerCase().replace(/[^\p{L}\p{N}]/gu, "");
}

function headedColumn({ line, cells }: Row): number | undefined {
  const words = cells.map(wordOf);
  const best = HEADINGS.find((heading) => words.includes(heading));
  const wanted = best ? [best] : VAGUE_HEADINGS;
  const columns = words.flatMap((word, column) => (wanted.includes(word) ? column : []));
  if (columns.length < 2) return columns[0];
  const [one, other] = columns.map((column) => `“${clipped(cells[column] ?? "", 40)}”`);
  throw new Error(`line ${line} has both ${one} and ${other}, and either could head the hosts`);
}

function onlyColumn(rows: Row[]): string[] {
  const column = rows[0]?.cells.findIndex(Boolean) ?? 0;
  const doubt = "and the first line has no heading such as “hostname” to say which is the host";
  for (const row of rows) {
    if (row !== rows[0] && hasHeading(row)) {
      throw new Error(
        `line ${row.line} is a heading, and what is above it could be a title or hosts`,
      );
    }
    if (filled(row).length > 1) throw new Error(`line ${row.line} has several values, ${doubt}`);
    if (!row.cells[column]) throw new Error(`line ${row.line} is in another column, ${doubt}`);
  }
  return [...new Set(rows.flatMap(filled))];
}

function filled(row: Row): string[] {
  return row.cells.filter(Boolean);
}

/** As in CSV. A quote that is not properly closed is only a character, and so hides no row. */
function rowsOf(text: string, delimiters: string): Row[] {
  const ends = `${delimiters}\n`;
  const cell = new RegExp(`(?: *"((?:[^"]|"")*)" *|([^${ends}]*))([${ends}])`, "gy");
  const rows: Row[] = [];
  let row: Row = { line: 1, cells: [] };
  let line = 1;
  for (const [source, quoted, plain = "", end] of `${text}\n`.matchAll(cell)) {
    row.cells.push(tidied(quoted?.replaceAll('""', '"') ?? plain));
    line += source.split("\n").length - 1;
    if (end !== "\n") continue;
    // PowerShell and Markdown draw a rule under their headings.
    if (row.cells.some((it) => /[^-:| ]/.test(it))) rows.push(row);
    row = { line, cells: [] };
  }
  return rows;
}

/** With plain spaces, and less the quotes of a word processor or of code. */
function tidied(cell: string): string {
  const spaced = cell.replace(/[\u00a0\u2007\u202f]/g, " ").trim();
  return spaced.replace(/^["'“‘](.*)["'”’]$/, "$1").trim();
}
