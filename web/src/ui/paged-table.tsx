import type { ComponentChildren } from "preact";
import { number } from "../lib/format";
import type { Pages } from "../lib/pages";
import { Await } from "./states";

interface Props<T> {
  pages: Pages<T>;
  columns: ComponentChildren[];
  row(item: T): ComponentChildren;
  /** For when the whole list has nothing to show. */
  empty: ComponentChildren;
  /** A filter that the server lacks. It sees only the pages that have been read. */
  keep?(item: T): boolean;
}

export function PagedTable<T>({ pages, columns, row, empty, keep }: Props<T>) {
  return (
    <Await loaded={pages}>
      {({ items, next }) => {
        const shown = keep ? items.filter(keep) : items;
        if (!shown.length && next === null) return empty;
        return (
          <div class="card flush" aria-busy={pages.isStale}>
            <table class="list">
              <thead>
                <tr>
                  {columns.map((column, place) =>
                    column ? <th key={place}>{column}</th> : <td key={place} />,
                  )}
                </tr>
              </thead>
              <tbody>{shown.map(row)}</tbody>
            </table>
            {next !== null && (
              <p class="line more">
                {keep
                  ? `Found ${number(shown.length)} in the first ${number(items.length)}.`
                  : `These are the first ${number(items.length)}.`}
                <button type="button" class="small" onClick={pages.more}>
                  {keep ? "Look further" : "Show more"}
                </button>
              </p>
            )}
          </div>
        );
      }}
    </Await>
  );
}
