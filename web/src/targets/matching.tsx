// How many nodes a target matches, before anything is sent to them.

import { api, send } from "../api/client";
import type { CheckedTargets, Targets } from "../api/types";
import { counted } from "../lib/format";
import { type Loaded, useLoad } from "../lib/load";
import { nameOf } from "../lib/text";
import { causeOf } from "../ui/notice";

export function checkTargets(body: Targets, signal?: AbortSignal): Promise<CheckedTargets> {
  return send("POST", api(["targets"]), { body, signal });
}

export function useMatching(targets: Targets | null): Loaded<CheckedTargets | null> {
  return useLoad(
    JSON.stringify(targets),
    async (signal) => targets && checkTargets(targets, signal),
    () => 30_000,
  );
}

export function Matching({ matching }: { matching: Loaded<CheckedTargets | null> }) {
  const { value, error, isStale } = matching;
  const words = () => {
    if (error) return `The nodes cannot be counted. ${causeOf(error)}`;
    if (!value) return isStale ? "Counting…" : "Pick the nodes.";
    const names = value.nodes.slice(0, 3).map((node) => nameOf(node, 40));
    return (
      <>
        <strong>
          {counted(value.count, "node")} {value.count === 1 ? "matches" : "match"}
        </strong>{" "}
        {names.join(", ")}
        {value.count > names.length && ", …"}
      </>
    );
  };
  return (
    <p class="matching" role="status" aria-busy={isStale}>
      {words()}
    </p>
  );
}
