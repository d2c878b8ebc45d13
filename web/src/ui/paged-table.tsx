import type { ComponentChildren } from "preact";
import { useState } from "preact/hooks";
import { number } from "../lib/format";
import type { Pages } from "../lib/pages";
import { recall, remember } from "../lib/place";
import { Await, Loading } from "./states";

const FOUND_AT_A_TIME = 200;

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
  const [found, setFound] = useState(recall("found") ?? FOUND_AT_A_TIME);
  if (keep) remember("found", found);
  const most = keep ? found : Infinity;
  return (
    <Await loaded={pages}>
      {({ items, next }) => {
        const shown = keep ? items.filter(keep) : items;
        if (!shown.length && next === null) return pages.isStale ? <Loading /> : empty;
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
              <tbody>{shown.slice(0, most).map(row)}</tbody>
            </table>
            {shown.length > most && (
              <p class="line more">
                These are the first {number(most)} of {number(shown.length)} found.
                <button
                  type="button"
                  class="small"
                  onClick={() => setFound(found + FOUND_AT_A_TIME)}
                >
                  Show more
                </button>
              </p>
            )}
            {shown.length <= most && next !== null && (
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
