// The nodes that a query has no rows from, because of an error or of silence.

import type { Params } from "../api/client";
import type { NamedNode, PendingNode, Query, Result } from "../api/types";
import { searchOf, usePages } from "../lib/pages";
import { clipped, printable } from "../lib/text";
import { NodeCell } from "../nodes/node-link";
import { SearchBox } from "../ui/form";
import { PagedTable } from "../ui/paged-table";
import { Empty } from "../ui/states";
import { Time } from "../ui/time";

/** One of a query's lists of nodes, with a search. */
function useNodes<T extends NamedNode & { error?: string | null }>(
  query: Query,
  list: string,
  params: Params,
) {
  return usePages<T>(
    ["queries", query.id, list],
    params,
    query.status === "running" ? 2000 : null,
    searchOf((node) => [node.hostname, node.host_identifier, node.error ?? ""]),
  );
}

export function Failed({ query }: { query: Query }) {
  const results = useNodes<Result>(query, "results", { only: "failed" });
  const none = query.status === "running" ? "No node has failed so far" : "No node failed";
  return (
    <>
      <SearchBox label="Search by node or error" param="search" />
      <PagedTable
        pages={results}
        columns={["Node", "Error", "When"]}
        empty={<Empty title={results.isFiltered ? "No failure matches" : none} />}
        row={(result) => (
          <tr key={result.node_id}>
            <NodeCell node={result} />
            <td class="error">
              <p>{printable(clipped(result.error ?? "", 2000))}</p>
            </td>
            <td class="muted tight">
              <Time at={result.answered_at} />
            </td>
          </tr>
        )}
      />
    </>
  );
}

export function Waiting({ query }: { query: Query }) {
  const nodes = useNodes<PendingNode>(query, "pending", {});
  return (
    <>
      <SearchBox label="Search by name or identifier" param="search" />
      <PagedTable
        pages={nodes}
        columns={["Node", "Identifier", "Last seen"]}
        empty={<Empty title={nodes.isFiltered ? "No node matches" : "No node is waited for"} />}
        row={(node) => (
          <tr key={node.node_id}>
            <NodeCell node={node} />
            <td class="wide muted">
              <code>{printable(node.host_identifier)}</code>
            </td>
            <td class="muted tight" data-label="Last seen ">
              {node.last_seen ? <Time at={node.last_seen} /> : "never"}
            </td>
          </tr>
        )}
      />
    </>
  );
}
