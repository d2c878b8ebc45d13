// Saying what the rows on screen do not cover, so that no table reads as an all-clear by mistake.

import { identity } from "../access/session";
import type { Query } from "../api/types";
import { counted, number, sentence } from "../lib/format";
import { clipped, nameOf, printable } from "../lib/text";
import { unanswered } from "../queries/status";
import { Notice } from "../ui/notice";
import { Empty } from "../ui/states";
import { MOST_COLUMNS, type Snapshot } from "./table";

interface Props {
  query: Query;
  table: Snapshot;
}

export function Caveats({ query, table }: Props) {
  const caveats = [
    table.isFull &&
      `This is more than the page can hold. It shows, sorts and filters only the first ${counted(table.rows.length, "row")}, from ${number(table.answers)} of ${counted(query.answered, "answer")}. A download has them all.`,
    table.columns.isOverfull &&
      `Only the first ${MOST_COLUMNS} columns are shown. Open a row to see the rest of it.`,
    table.contested > 0 &&
      `Clones seem to share the identifier or the key of ${counted(table.contested, "node")}, so one machine answered for several.`,
  ].filter(Boolean);
  if (!caveats.length) return null;
  return (
    <Notice tone="warn">
      {caveats.map((caveat) => (
        <p key={caveat}>{caveat}</p>
      ))}
    </Notice>
  );
}

export function NoLines({ query, table, isFiltered }: Props & { isFiltered: boolean }) {
  const [silent, isRunning] = [unanswered(query), query.status === "running"];
  const unread = query.answered - table.answers;
  if (isRunning && silent === query.expected) {
    return (
      <Empty title="Waiting for the first answer">
        {query.expected ? "A node gets the query when it next checks in." : "No node matches yet."}
      </Empty>
    );
  }
  const gaps = [
    query.failed > 0 && `${counted(query.failed, "node")} failed`,
    silent > 0 && `${counted(silent, "node")} ${isRunning ? "may yet answer" : "never answered"}`,
    unread > 0 && `the page has not read ${counted(unread, "answer")}`,
    isRunning && query.standing && "more nodes may come to match",
    query.expected === 0 && "no node was asked",
    query.rerun_of && "it is a rerun, and the earlier run may have rows",
    (table.contested > 0 || query.doubts) && "there is a warning above",
  ].filter(Boolean);
  // After a slip in the SQL, this is all that the user needs.
  const failure = table.firstFailure;
  const title = isFiltered ? "No row matches the filter" : "No rows";
  return gaps.length ? (
    <Empty title={`${title}, but this is not an all-clear`}>
      <span class="gaps">{sentence(gaps.join("; "))}</span>
      {failure && !isFiltered && (
        <pre class="block">
          {nameOf(failure)}: {printable(clipped(failure.error ?? "", 500))}
        </pre>
      )}
    </Empty>
  ) : (
    <Empty title={title}>
      Every node {identity.value?.tag_list && "of your team "}that was asked has answered, without
      an error.
    </Empty>
  );
}
