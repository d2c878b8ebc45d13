import { may } from "../access/session";
import type { Query } from "../api/types";
import { number } from "../lib/format";
import { usePages } from "../lib/pages";
import { param } from "../lib/router";
import { clipped, containing } from "../lib/text";
import { Sql } from "../sql/sql";
import { SearchBox } from "../ui/form";
import { PagedTable } from "../ui/paged-table";
import { Bar } from "../ui/progress";
import { Screen } from "../ui/screen";
import { Empty } from "../ui/states";
import { Time } from "../ui/time";
import { authorOf, QueryBadge, sharesOf } from "./standing";

export function Queries() {
  const search = param("search").trim();
  const queries = usePages<Query>(["queries"], { limit: search ? 1000 : 50 }, search ? null : 5000);
  const matches = containing(search);
  const keep = (query: Query) =>
    [query.query, authorOf(query), query.id, query.status].some(matches);
  return (
    <Screen title="Queries">
      <SearchBox label="Search by SQL, author or status" param="search" />
      <PagedTable
        pages={queries}
        keep={search ? keep : undefined}
        columns={["SQL", "Status", "Answered", "By", "When"]}
        row={(query) => <QueryRow key={query.id} query={query} />}
        empty={
          <Empty title={search ? "No query matches" : "No queries yet"}>
            {!search && may("run") && <a href="#/">Write the first one</a>}
          </Empty>
        }
      />
    </Screen>
  );
}

export function QueryRow({ query }: { query: Query }) {
  // With a leading comment, the rest of the line would be coloured as one.
  const line = query.query
    .slice(0, 2000)
    .replace(/^(\s*--.*\n)+(?=\s*\S)/, "")
    .replace(/\s+/g, " ");
  return (
    <tr>
      <td class="wide">
        <a href={`#/queries/${query.id}`}>
          <Sql sql={clipped(line.trim(), 200)} />
        </a>
      </td>
      <td class="tight">
        <QueryBadge query={query} />
      </td>
      <td class="tight">
        <div class="tally">
          <Bar shares={sharesOf(query)} />
          {number(query.succeeded)} of {number(query.expected)}
        </div>
      </td>
      <td class="muted tight">
        <span class="name">{authorOf(query)}</span>
      </td>
      <td class="muted tight">
        <Time at={query.created_at} />
      </td>
    </tr>
  );
}
