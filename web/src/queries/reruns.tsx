// A rerun's counts are only part of an answer, so it and the query that it repeats name each other.

import { api, get } from "../api/client";
import type { Query } from "../api/types";
import { counted, number } from "../lib/format";
import { useLoad } from "../lib/load";
import { usePages } from "../lib/pages";
import { printable } from "../lib/text";
import { Notice } from "../ui/notice";
import { Time } from "../ui/time";
import { authorOf, rerunNodes, tallyOf } from "./status";

export function RerunOf({ query, id }: { query: Query; id: string }) {
  const earlier = useLoad(id, (signal) => get<Query>(api(["queries", id]), signal)).value;
  const title = earlier?.name ? `“${printable(earlier.name)}”` : "an earlier query";
  const isPart = earlier && earlier.expected > query.expected;
  return (
    <Notice tone={query.rerun_on || isPart ? "warn" : "plain"}>
      <p>
        This is a rerun of <a href={`#/queries/${id}`}>{title}</a>
        {earlier && ` by ${authorOf(earlier)}`}, on {rerunNodes(query)}.{" "}
        {isPart && `It covers ${number(query.expected)} of ${counted(earlier.expected, "node")}. `}
        What was found before is not shown here.
      </p>
    </Notice>
  );
}

export function Reruns({ query }: { query: Query }) {
  const reruns = usePages<Query>(["queries"], { rerun_of: query.id, limit: 5 }, 5000);
  if (!reruns.value?.items.length) return null;
  return (
    <Notice tone="plain">
      {reruns.value.items.map((rerun) => (
        <p key={rerun.id}>
          <a href={`#/queries/${rerun.id}`}>A rerun by {authorOf(rerun)}</a> was sent{" "}
          <Time at={rerun.created_at} /> to {rerunNodes(rerun)}. Answered there: {tallyOf(rerun)}.
        </p>
      ))}
      {!reruns.value.isWhole && (
        <button type="button" class="link" onClick={reruns.more}>
          Show earlier reruns
        </button>
      )}
    </Notice>
  );
}
