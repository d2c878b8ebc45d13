import { may } from "../access/session";
import type { Query } from "../api/types";
import { searchOf, usePages } from "../lib/pages";
import { SearchedNames } from "../targets/recorded";
import { SearchBox } from "../ui/form";
import { PagedTable } from "../ui/paged-table";
import { Bar } from "../ui/progress";
import { Screen } from "../ui/screen";
import { Empty } from "../ui/states";
import { QueryLink } from "./query-link";
import { authorOf, ByAndWhen, QueryBadge, sharesOf, statusOf, tallyOf, targetOf } from "./status";

function wordsOf(query: Query): string[] {
  const { id, name, status } = query;
  const shown = [statusOf(query).words, tallyOf(query), authorOf(query), targetOf(query, Infinity)];
  return [id, name ?? "", query.query, status === "running" ? status : "", ...shown];
}

export function Queries() {
  const queries = usePages(["queries"], { limit: 50 }, 5000, searchOf(wordsOf));
  return (
    <Screen title="Queries">
      <SearchBox label="Search by SQL, name, target, author or status" param="search" />
      <PagedTable
        pages={queries}
        columns={["Query", "Status", "Answered", "By", "When"]}
        row={(query) => <QueryRow key={query.id} query={query} />}
        empty={
          <Empty title={queries.isFiltered ? "No query matches" : "No queries yet"}>
            {queries.isFiltered ? (
              <SearchedNames />
            ) : (
              may("run") && <a href="#/">Write the first one</a>
            )}
          </Empty>
        }
      />
    </Screen>
  );
}

export function QueryRow({ query }: { query: Query }) {
  return (
    <tr>
      <td class="wide">
        <QueryLink query={query} />
        <p class="hint">To {targetOf(query)}</p>
      </td>
      <td class="tight">
        <QueryBadge query={query} />
      </td>
      <td class="tight">
        <div class="tally">
          <Bar shares={sharesOf(query)} />
          {tallyOf(query)}
        </div>
      </td>
      <ByAndWhen sent={query} />
    </tr>
  );
}
