// Filtering and sorting the lines of a table.

import { containing, hostOf, isNumber } from "../lib/text";
import { cellOf, type Line, type Snapshot } from "./table";

/** The column of host names. A node's own columns count from 0. */
export const HOST = -1;

export interface Order {
  column: number;
  isDescending: boolean;
}

/** In an address, columns count from 1, and a minus turns the order round. */
export function orderOf(text: string): Order | null {
  if (!/^-?[1-9]\d*$/.test(text)) return null;
  return { column: Math.abs(Number(text)) - 1 + HOST, isDescending: text.startsWith("-") };
}

/** What a press on a column leads to: ascending, descending, and then as the rows came. */
export function nextOrder(order: Order | null, column: number): string {
  const number = column - HOST + 1;
  if (order?.column !== column) return `${number}`;
  return order.isDescending ? "" : `-${number}`;
}

/** The lines that hold every word, and are of the node with this id if one is given. */
export function filtered(lines: Line[], filter: string, node: string): Line[] {
  const own = node ? lines.filter(({ result }) => result.node_id === Number(node)) : lines;
  if (!filter) return own;
  const matches = containing(filter);
  return own.filter((line) => matches([hostOf(line.result), ...line.cells]));
}

/** 14.10 is after 14.9 as a version, and before it as a number. These tell which a column has. */
const VERSION_COLUMN = /^version|(version|release|revision|build)$/i;
/** Such as 15.1.1, 2.4-rc1, 9.6p1 or 14.10, but not 1.5 GB, 0.500000 or an IP address. */
const VERSION = /^(?!(\d{1,3}\.){3}\d{1,3}$)\d+\.(?:[1-9]0$|\d+(?:[.+~_-]\w|[a-df-z]+\d))/i;

/** The lines that have one value in the column, in the order they came. */
interface Group {
  rank: number;
  key: number | bigint | string;
  lines: Line[];
}

/** Keeps a growing table in order, with no need to sort again what it has sorted. */
export class Sorter {
  private readonly byText = new Map<string, Group>();
  private readonly groups: Group[] = [];
  private hasVersions = false;
  private taken = { rows: 0, rowless: 0 };

  constructor(
    private readonly order: Order | null,
    private readonly withRowless: boolean,
  ) {}

  /** Numbers, then text, then blanks. Only the order within the first two turns round. */
  linesOf(table: Pick<Snapshot, "rows" | "rowless" | "columns">): Line[] {
    const [rows, rowless] = [table.rows, this.withRowless ? table.rowless : []];
    if (!this.order) return rows.concat(rowless);
    const { column, isDescending } = this.order;
    if (VERSION_COLUMN.test(table.columns.names[column] ?? "")) this.takeAsVersions();
    for (const line of rows.slice(this.taken.rows).concat(rowless.slice(this.taken.rowless))) {
      this.add(line, column === HOST ? hostOf(line.result) : (cellOf(line, column) ?? ""));
    }
    this.taken = { rows: rows.length, rowless: rowless.length };
    // Browsers sort by merging runs, so the part that is in order costs one pass.
    const sign = isDescending ? -1 : 1;
    this.groups.sort((a, b) => a.rank - b.rank || sign * compare(a.key, b.key));
    const lines: Line[] = [];
    for (const group of this.groups) for (const line of group.lines) lines.push(line);
    return lines;
  }

  private add(line: Line, text: string) {
    const group = this.byText.get(text);
    if (group) group.lines.push(line);
    else {
      if (VERSION.test(text)) this.takeAsVersions();
      const group = { ...placeOf(text, this.hasVersions), lines: [line] };
      this.byText.set(text, group);
      this.groups.push(group);
    }
  }

  private takeAsVersions() {
    if (this.hasVersions) return;
    this.hasVersions = true;
    for (const [text, group] of this.byText) Object.assign(group, placeOf(text, true));
  }
}

function placeOf(text: string, isVersion: boolean): Omit<Group, "lines"> {
  if (!isNumber(text) || (isVersion && /^\d/.test(text))) {
    const key = text.slice(0, 500).toLowerCase();
    return { rank: text ? 1 : 2, key: key.replace(/(?<!\d)0+(?=\d)/g, "") };
  }
  // Inodes and times in nanoseconds have more digits than a float holds.
  return { rank: 0, key: /^-?\d{16,40}$/.test(text) ? BigInt(text) : Number(text) };
}

/** In text, a shorter run of digits comes first, so that web-9 comes before web-10. */
function compare(a: Group["key"], b: Group["key"]): number {
  if (typeof a !== "string" || typeof b !== "string") return a < b ? -1 : a > b ? 1 : 0;
  const shared = Math.min(a.length, b.length);
  let at = 0;
  while (at < shared && a.charCodeAt(at) === b.charCodeAt(at)) at++;
  if (at === shared) return a.length - b.length;
  const [inA, inB] = [digitsFrom(a, at), digitsFrom(b, at)];
  const isInNumbers = (inA > 0 && inB > 0) || (at > 0 && digitsFrom(a, at - 1) > 0);
  return (isInNumbers && inA - inB) || a.charCodeAt(at) - b.charCodeAt(at);
}

function digitsFrom(text: string, start: number): number {
  let end = start;
  while (end < text.length && text.charCodeAt(end) >= 0x30 && text.charCodeAt(end) <= 0x39) end++;
  return end - start;
}
