import { type Named, nameOf } from "../lib/text";

export function NodeLink({ id, node }: { id: number; node: Named }) {
  return (
    <a class="name" href={`#/nodes/${id}`} title={nameOf(node, 256)}>
      {nameOf(node)}
    </a>
  );
}
