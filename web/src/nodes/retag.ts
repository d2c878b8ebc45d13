// Changing tags.

import { api, send } from "../api/client";
import type { ChangedTags, Node, Targets } from "../api/types";
import { checkTargets } from "../targets/matching";

export type Change = "add" | "remove";

export function retagTargets(targets: Targets, change: Change, tag: string): Promise<ChangedTags> {
  return send("POST", api(["tags"]), { body: { ...targets, [change]: [tag] } });
}

/** Changes these nodes and no other. */
export async function retagNodes(nodes: Node[], change: Change, tag: string): Promise<ChangedTags> {
  const targets = { host_list: nodes.map((node) => node.host_identifier) };
  const { count, refused } = await checkTargets(targets);
  if (count === nodes.length && !refused) return retagTargets(targets, change, tag);
  // A target also matches a machine that gives one of these identifiers as its host name. It must
  // not get the tag, and with it the tag's config.
  for (const { id } of nodes) {
    await send(change === "add" ? "PUT" : "DELETE", api(["nodes", id, "tags", tag]));
  }
  return { count: nodes.length, unmatched: [], warnings: [] };
}
