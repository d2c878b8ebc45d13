// The results that the page holds.

import type { Result } from "../api/types";
import { type Answer, eachRow } from "./answer";
import { Columns, type Shape } from "./columns";

export const MOST_COLUMNS = 100;
/** Any more would be taller than some browsers can scroll. */
const MOST_LINES = 500_000;
const MOST_CHARACTERS = 200_000_000;
/** A column is made wide enough for its first cells. */
const MEASURED_ROWS = 2000;

/** A row, or with no `shape` a node that answered with none. */
export interface Line {
  result: Result;
  shape?: Shape;
  cells: string[];
}

export function cellOf(line: Line, column: number): string | undefined {
  return line.cells[line.shape?.places.get(column) ?? -1];
}

export class Table {
  readonly columns = new Columns(MOST_COLUMNS);
  readonly rows: Line[] = [];
  readonly rowless: Line[] = [];
  /** By node. */
  readonly results = new Map<number, Result>();
  /** The characters in each column's longest cell. */
  readonly lengths: number[] = [];
  hostLength = 0;
  /** How many nodes' answers are here, with those that failed. */
  answers = 0;
  nodesWithRows = 0;
  contested = 0;
  firstFailure?: Result;
  cursor?: string;
  /** Whether it has had to leave rows out. */
  isFull = false;
  private characters = 0;

  add(answer: Answer) {
    const { result } = answer;
    this.isFull ||= this.characters > MOST_CHARACTERS || !this.hasRoom();
    if (this.isFull) return;
    const before = this.rows.length;
    eachRow(answer, ({ names, cells }) => {
      if (this.hasRoom()) this.addRow({ result, shape: this.columns.shapeOf(names), cells });
      else this.isFull = true;
    });
    if (this.rows.length > before) this.nodesWithRows++;
    else if (result.error === null) this.rowless.push({ result, cells: [] });
    else this.firstFailure ??= result;
    this.results.set(result.node_id, result);
    if (result.contested) this.contested++;
    this.hostLength = Math.max(this.hostLength, (result.hostname || result.host_identifier).length);
    this.characters += answer.json.length;
    this.cursor = result.cursor;
    this.answers++;
  }

  private hasRoom(): boolean {
    return this.rows.length + this.rowless.length < MOST_LINES;
  }

  private addRow(line: Line) {
    if (this.rows.push(line) > MEASURED_ROWS) return;
    for (const column of line.shape?.places.keys() ?? []) {
      this.lengths[column] = Math.max(this.lengths[column] ?? 0, cellOf(line, column)?.length ?? 0);
    }
  }
}

/** A copy to render. A component that is given the same object again may not be drawn again. */
export type Snapshot = Omit<Table, "add">;
