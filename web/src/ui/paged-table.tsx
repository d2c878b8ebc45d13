import type { ComponentChildren } from "preact";
import { number } from "../lib/format";
import type { Pages } from "../lib/pages";
import { Await, Loading } from "./states";

interface Props<T> {
  pages: Pages<T>;
  columns: ComponentChildren[];
  row(item: T): ComponentChildren;
  /** For when the whole list has nothing to show. */
  empty: ComponentChildren;
}

export function PagedTable<T>({ pages, columns, row, empty }: Props<T>) {
  const { isStale, isSearching, isFiltered } = pages;
  return (
    <Await loaded={pages}>
      {({ items, isWhole, read }) => {
        if (!items.length && !isSearching) return isStale ? <Loading /> : empty;
        return (
          <div class="card flush" aria-busy={isStale && !isSearching}>
            <table class="list">
              <thead>
                <tr>
                  {columns.map((column, place) =>
                    column ? <th key={place}>{column}</th> : <td key={place} />,
                  )}
                </tr>
              </thead>
              <tbody>{items.map(row)}</tbody>
            </table>
            {isSearching && (
              <p class="line more" role="status">
                Still looking: {number(items.length)} found in the first {number(read)}…
              </p>
            )}
            {!isSearching && !isWhole && (
              <p class="line more">
                These are the first {number(items.length)}
                {isFiltered && " found"}.
                <button type="button" class="small" onClick={pages.more}>
                  Show more
                </button>
              </p>
            )}
          </div>
        );
      }}
    </Await>
  );
}
