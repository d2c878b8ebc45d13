/** Where the cells of some rows belong. */
export interface Shape {
  names: string[];
  /** For each column that these rows have, the place of its cell. */
  places: Map<number, number>;
}

/** The columns of all nodes, which need not agree. A name that a row has twice gets two. */
export class Columns {
  readonly names: string[] = [];
  /** Whether some cells have no column, because there would be more than `most`. */
  isOverfull = false;
  private readonly numbers = new Map<string, number>();
  private last: Shape = { names: [], places: new Map() };

  constructor(private readonly most: number) {}

  shapeOf(names: string[]): Shape {
    const known = this.last.names;
    if (names.length === known.length && names.every((name, place) => name === known[place])) {
      return this.last;
    }
    const places = new Map<number, number>();
    const repeats = new Map<string, number>();
    names.forEach((name, place) => {
      const earlier = repeats.get(name) ?? 0;
      repeats.set(name, earlier + 1);
      const column = this.numberOf(name, earlier);
      if (column !== undefined) places.set(column, place);
    });
    this.last = { names, places };
    return this.last;
  }

  private numberOf(name: string, earlier: number): number | undefined {
    const key = `${earlier} ${name}`;
    if (!this.numbers.has(key)) {
      if (this.names.length < this.most) this.numbers.set(key, this.names.push(name) - 1);
      else this.isOverfull = true;
    }
    return this.numbers.get(key);
  }
}
