// Where a query stands. Only one that every node answered without an error looks like a success.

import type { Query } from "../api/types";
import { number } from "../lib/format";
import { printable } from "../lib/text";
import { Badge } from "../ui/badge";
import type { Share } from "../ui/progress";

export function unanswered(query: Query): number {
  return query.expected - query.succeeded - query.failed;
}

export function sharesOf(query: Query): Share[] {
  const isRunning = query.status === "running";
  return [
    { name: "", label: "answered", count: query.succeeded, tone: "good" },
    { name: "failed", label: "failed", count: query.failed, tone: "bad" },
    {
      name: "waiting",
      label: isRunning ? "waited for" : "never answered",
      count: unanswered(query),
      tone: isRunning ? "plain" : "warn",
    },
  ];
}

export function QueryBadge({ query }: { query: Query }) {
  if (query.status === "running") return <Badge tone="busy">Running</Badge>;
  if (query.status === "expired") return <Badge tone="warn">Expired</Badge>;
  if (query.status === "cancelled") return <Badge tone="warn">Cancelled</Badge>;
  if (query.failed) return <Badge tone="warn">Ended, {number(query.failed)} failed</Badge>;
  if (query.doubts) return <Badge tone="warn">Ended, with warnings</Badge>;
  return <Badge tone="good">Completed</Badge>;
}

/** The token is checked, and the label is whatever the client said. */
export function authorOf({ token_name, created_by }: Query): string {
  const label = created_by && created_by !== token_name ? `“${printable(created_by)}”` : "";
  return [token_name, label].filter(Boolean).join(" as ") || "an unnamed client";
}
