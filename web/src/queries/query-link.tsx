import type { Query } from "../api/types";
import { clipped, printable } from "../lib/text";
import { Sql } from "../sql/sql";

/** The start of some SQL, on one line. */
export function SqlLine({ sql }: { sql: string }) {
  // With a leading comment, the rest of the line would be coloured as one.
  const line = sql
    .slice(0, 2000)
    .replace(/^(\s*--.*\n)+(?=\s*\S)/, "")
    .replace(/\s+/g, " ");
  return <Sql sql={clipped(line.trim(), 200)} />;
}

/** With `node`, it leads to that node's rows. */
export function QueryLink({ query, node }: { query: Query; node?: number }) {
  return (
    <a href={`#/queries/${query.id}${node === undefined ? "" : `?node=${node}`}`}>
      {query.name && <strong>{printable(query.name)} </strong>}
      <SqlLine sql={query.query} />
    </a>
  );
}
