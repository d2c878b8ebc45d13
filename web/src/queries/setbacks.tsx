// The nodes that a query has no rows from, because of an error or of silence.

import type { NamedNode, Query, Result } from "../api/types";
import { usePages } from "../lib/pages";
import { clipped, printable } from "../lib/text";
import { NodeLink } from "../nodes/node-link";
import { PagedTable } from "../ui/paged-table";
import { Empty } from "../ui/states";
import { Time } from "../ui/time";

const pace = (query: Query) => (query.status === "running" ? 2000 : null);

export function Failed({ query }: { query: Query }) {
  const results = usePages<Result>(
    ["queries", query.id, "results"],
    { only: "failed" },
    pace(query),
  );
  return (
    <PagedTable
      pages={results}
      columns={["Node", "Error", "When"]}
      empty={
        <Empty
          title={query.status === "running" ? "No node has failed so far" : "No node failed"}
        />
      }
      row={(result) => (
        <tr key={result.node_id}>
          <td class="lead tight">
            <NodeLink id={result.node_id} node={result} />
          </td>
          <td class="error">{printable(clipped(result.error ?? "", 2000))}</td>
          <td class="muted tight">
            <Time at={result.answered_at} />
          </td>
        </tr>
      )}
    />
  );
}

export function Waiting({ query }: { query: Query }) {
  const nodes = usePages<NamedNode>(["queries", query.id, "pending"], {}, pace(query));
  return (
    <PagedTable
      pages={nodes}
      columns={["Node", "Identifier"]}
      empty={<Empty title="No node is waited for" />}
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
  );
}
