import type { Node, NodeQuery } from "../api/types";
import { counted } from "../lib/format";
import { usePages } from "../lib/pages";
import { clipped, printable } from "../lib/text";
import { QueryLink } from "../queries/query-link";
import { ByAndWhen } from "../queries/status";
import { Badge } from "../ui/badge";
import { PagedTable } from "../ui/paged-table";
import { Empty } from "../ui/states";

/** The queries that a node was asked, each leading to what it answered. */
export function History({ node }: { node: Node }) {
  const queries = usePages<NodeQuery>(["nodes", String(node.id), "queries"], { limit: 10 }, 5000);
  return (
    <section class="stack">
      <h2>History</h2>
      <PagedTable
        pages={queries}
        columns={["Query", "On this node", "By", "When"]}
        empty={<Empty title="It has been asked nothing" />}
        row={(query) => (
          <tr key={query.id}>
            <td class="wide">
              <QueryLink query={query} node={query.outcome === "succeeded" ? node.id : undefined} />
              {query.error && <p class="error">{printable(clipped(query.error, 500))}</p>}
            </td>
            <td class="tight">
              <Outcome query={query} />
            </td>
            <ByAndWhen sent={query} at={query.answered_at ?? undefined} />
          </tr>
        )}
      />
    </section>
  );
}

function Outcome({ query: { outcome, row_count } }: { query: NodeQuery }) {
  if (outcome === "failed") return <Badge tone="bad">failed</Badge>;
  if (outcome === "pending") return <Badge>waited for</Badge>;
  if (outcome === "unanswered") return <Badge tone="warn">never answered</Badge>;
  return <Badge tone="good">{row_count === null ? "succeeded" : counted(row_count, "row")}</Badge>;
}
