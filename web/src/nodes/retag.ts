// Changing tags.

import { api, send } from "../api/client";
import type { ChangedTags, Targets } from "../api/types";
import { counted, number } from "../lib/format";
import { printable } from "../lib/text";

export type Change = "add" | "remove";

interface Request extends Targets {
  expect_nodes?: number;
  skip_unknown_hosts?: boolean;
}

/** Changes all of the nodes or none, and says how many that made a difference to. */
export async function retag(request: Request, change: Change, tag: string): Promise<string> {
  // The user has been asked about any name that several nodes share.
  const body = { ...request, [change]: [tag], allow_shared_names: true };
  const { count, added, removed } = await send<ChangedTags>("POST", api(["tags"]), { body });
  const [changed = { tag, nodes: 0 }] = [...added, ...removed];
  const did = change === "add" ? "Added" : "Removed";
  const where = change === "add" ? "to" : "from";
  const words = `${did} “${printable(changed.tag)}” ${where} ${counted(changed.nodes, "node")}.`;
  if (changed.nodes === count) return words;
  const others = change === "add" ? "had it already" : "did not have it";
  return `${words} ${number(count - changed.nodes)} ${others}.`;
}
