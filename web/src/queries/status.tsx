// Where a query stands. Only one that every node answered without an error looks like a success.

import { identity } from "../access/session";
import type { Query, Sent } from "../api/types";
import { counted, number } from "../lib/format";
import { printable } from "../lib/text";
import { targetWords } from "../targets/words";
import { Badge, type Status } from "../ui/badge";
import type { Share } from "../ui/progress";
import { Time } from "../ui/time";

/** What the SQL of a carve has, or what stands in its place for a role that may not see it. */
const CARVING = /FROM carves WHERE carve = 1|^-- A carve, which only admin may see$/;

/** Whether it asks nodes for a file. That they have answered does not mean that the file came. */
export function isCarve(query: Query): boolean {
  return CARVING.test(query.query);
}

/** Whether its counts are only part of a larger answer, and so must not look like a success. */
function isPart(query: Query): boolean {
  return query.rerun_of !== null || isCarve(query);
}

export function unanswered(query: Query): number {
  return query.expected - query.answered;
}

/** A node that failed has answered, as on the command line. */
export function tallyOf({ answered, expected, failed }: Query): string {
  return `${number(answered)} of ${number(expected)}${failed ? `, ${number(failed)} failed` : ""}`;
}

export function sharesOf(query: Query): Share[] {
  const isRunning = query.status === "running";
  return [
    {
      name: "",
      label: "succeeded",
      count: query.succeeded,
      tone: isPart(query) ? "busy" : "good",
    },
    { name: "failed", label: "failed", count: query.failed, tone: "bad" },
    {
      name: "waiting",
      label: isRunning ? "waited for" : "never answered",
      count: unanswered(query),
      tone: isRunning ? "plain" : "warn",
    },
  ];
}

function ownStatusOf(query: Query): Status {
  const { status, standing, failed } = query;
  if (status === "running") return { tone: "busy", words: standing ? "Standing" : "Running" };
  if (status === "expired") return { tone: "warn", words: "Expired" };
  if (status === "cancelled") return { tone: "warn", words: "Cancelled" };
  if (failed) return { tone: "warn", words: `Ended, ${number(failed)} failed` };
  if (query.doubts) return { tone: "warn", words: "Ended, with warnings" };
  return { tone: "good", words: "Completed" };
}

export function statusOf(query: Query): Status {
  const { tone, words } = ownStatusOf(query);
  if (!isPart(query)) return { tone, words };
  const kind = query.rerun_of ? "Rerun" : "Carve's query";
  return { tone: tone === "good" ? "plain" : tone, words: `${kind}: ${words.toLowerCase()}` };
}

export function QueryBadge({ query }: { query: Query }) {
  const { tone, words } = statusOf(query);
  return <Badge tone={tone}>{words}</Badge>;
}

/** The token is checked, and the label is whatever the client said. */
export function authorOf({ token_name, created_by }: Sent): string {
  const label = created_by && created_by !== token_name ? `“${printable(created_by)}”` : "";
  return [token_name, label].filter(Boolean).join(" as ") || "an unnamed client";
}

export function SentTo({ sent }: { sent: Sent }) {
  return (
    <>
      Sent to {counted(sent.expected, "node")} {identity.value?.tag_list && "of your team "}
      <Time at={sent.created_at} /> by {authorOf(sent)}
    </>
  );
}

/** The last two cells of a list's row. */
export function ByAndWhen({ sent, at = sent.created_at }: { sent: Sent; at?: string }) {
  return (
    <>
      <td class="muted tight">
        <span class="name">{authorOf(sent)}</span>
      </td>
      <td class="muted tight">
        <Time at={at} />
      </td>
    </>
  );
}

/** Which of the earlier query's nodes a rerun went to. */
export function rerunNodes({ rerun_on }: Query): string {
  const which = rerun_on?.map((on) => (on === "failed" ? "failed" : "had not answered"));
  return which ? `the nodes that ${which.join(" or ")}` : "the same nodes";
}

export function recordedTarget({ target, node_names, team }: Sent, most?: number): string {
  const unknown = identity.value?.tag_list
    ? "nodes of your team, and perhaps others that you cannot see"
    : "nodes by a choice that was not recorded";
  const words = target ? targetWords(target, node_names, most) : unknown;
  return team ? `${words} (only its team's: ${targetWords({ tag_list: team }, {}, most)})` : words;
}

export function targetOf(query: Query, most?: number): string {
  const words = recordedTarget(query, most);
  if (query.rerun_on) return `${rerunNodes(query)} in an earlier run, from among ${words}`;
  if (query.rerun_of) return `the nodes of an earlier run, which was for ${words}`;
  return query.standing ? `${words}, and any that come to match` : words;
}
