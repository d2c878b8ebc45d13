import { may } from "../access/session";
import type { Node } from "../api/types";
import { number } from "../lib/format";
import { queryNodes } from "../queries/draft";
import { retagNodes } from "./retag";
import { TagForm } from "./tag-form";

/** What can be done with the nodes that are ticked. */
export function Selection(props: { nodes: Node[]; onChange(): void; onClear(): void }) {
  const { nodes } = props;
  return (
    <section class="card line selection" aria-label="Selected nodes">
      <strong>{number(nodes.length)} selected</strong>
      <button type="button" class="link" onClick={props.onClear}>
        Clear
      </button>
      {may("admin") && (
        <TagForm
          canRemove
          retag={(change, tag) => retagNodes(nodes, change, tag)}
          onChange={props.onChange}
        />
      )}
      <button type="button" class="primary" onClick={() => queryNodes(nodes)}>
        Query these
      </button>
    </section>
  );
}
