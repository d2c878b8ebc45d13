// The nodes that a query has no rows from, because of an error or of silence.

import type { Params } from "../api/client";
import type { NamedNode, Query, Result } from "../api/types";
import { usePages } from "../lib/pages";
import { param } from "../lib/router";
import { clipped, containing, printable } from "../lib/text";
import { NodeLink } from "../nodes/node-link";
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
  const search = param("search").trim();
  const pace = query.status !== "running" ? null : search ? 10_000 : 2000;
  const pages = usePages<T>(
    ["queries", query.id, list],
    { ...params, limit: search ? 1000 : 100 },
    pace,
  );
  const matches = containing(search);
  const keep = (it: T) => [it.hostname, it.host_identifier, it.error ?? ""].some(matches);
  return { pages, keep: search ? keep : undefined };
}

export function Failed({ query }: { query: Query }) {
  const results = useNodes<Result>(query, "results", { only: "failed" });
  const none = query.status === "running" ? "No node has failed so far" : "No node failed";
  return (
    <>
      <SearchBox label="Search by node or error" param="search" />
      <PagedTable
        {...results}
        columns={["Node", "Error", "When"]}
        empty={<Empty title={results.keep ? "No failure matches" : none} />}
        row={(result) => (
          <tr key={result.node_id}>
            <td class="lead tight">
              <NodeLink id={result.node_id} node={result} />
            </td>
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
  const nodes = useNodes<NamedNode>(query, "pending", {});
  return (
    <>
      <SearchBox label="Search by name or identifier" param="search" />
      <PagedTable
        {...nodes}
        columns={["Node", "Identifier"]}
        empty={<Empty title={nodes.keep ? "No node matches" : "No node is waited for"} />}
        row={(node) => (
          <tr key={node.node_id}>
            <td class="lead tight">
              <NodeLink id={node.node_id} node={node} />
            </td>
            <td class="wide muted">
              <code>{printable(node.host_identifier)}</code>
            </td>
          </tr>
        )}
      />
    </>
  );
}
