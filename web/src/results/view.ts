// Filtering and sorting the lines of a table.

import { containing, hostOf, isNumber } from "../lib/text";
import { cellOf, type Line, type Snapshot } from "./table";

/** The column of host names. A node's own columns count from 0. */
export const HOST = -1;

export interface Order {
  column: number;
  isDescending: boolean;
}

export function linesOf(
  table: Snapshot,
  filter: string,
  withRowless: boolean,
  order: Order | null,
) {
  const matches = containing(filter);
  const keep = (line: Line) => matches(hostOf(line.result)) || line.cells.some(matches);
  const all = table.rows.concat(withRowless ? table.rowless : []);
  const lines = filter.trim() ? all.filter(keep) : all;
  return order ? sorted(lines, order) : lines;
}

/** Numbers, then text, then blanks. Only the order within the first two turns round. */
function sorted(lines: Line[], { column, isDescending }: Order): Line[] {
  const groups = new Map<string, Line[]>();
  for (const line of lines) {
    const text = column === HOST ? hostOf(line.result) : (cellOf(line, column) ?? "");
    const group = groups.get(text);
    if (group) group.push(line);
    else groups.set(text, [line]);
  }
  const values = [...groups].map(([text, lines]) => ({ lines, ...keyOf(text) }));
  const sign = isDescending ? -1 : 1;
  values.sort((a, b) => a.rank - b.rank || sign * (a.key < b.key ? -1 : a.key > b.key ? 1 : 0));
  return values.flatMap(({ lines }) => lines);
}

function keyOf(text: string): { rank: number; key: number | string } {
  if (isNumber(text)) return { rank: 0, key: Number(text) };
  // Each run of digits gets its length before it, so that web-9 comes before web-10.
  const counted = (digits: string) => `0${String.fromCharCode(digits.length)}${digits}`;
  return { rank: text ? 1 : 2, key: text.slice(0, 500).toLowerCase().replace(/\d+/g, counted) };
}
