import type { NamedNode } from "../api/types";
import { type Named, nameOf } from "../lib/text";

export function NodeLink({ id, node }: { id: number; node: Named }) {
  return (
    <a class="name" href={`#/nodes/${id}`} title={nameOf(node, 256)}>
      {nameOf(node)}
    </a>
  );
}

/** The first cell of a node's row. */
export function NodeCell({ node }: { node: NamedNode }) {
  return (
    <td class="lead tight">
      <NodeLink id={node.node_id} node={node} />
    </td>
  );
}
