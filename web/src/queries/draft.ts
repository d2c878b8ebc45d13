// The query that is being written. It is kept in the browser, so no fault of the server loses it.

import type { Query } from "../api/types";
import { Drafts } from "../lib/drafts";
import { announce } from "../lib/news";
import { navigate } from "../lib/router";
import { stored } from "../lib/stored";
import { aimDraftAt, type Choice, choiceOf, type Host, isEmpty, NOBODY } from "../targets/choice";

export interface Draft {
  sql: string;
  name: string;
  choice: Choice;
  /** For how many seconds the query is to stand, or 0. */
  standing: number;
}

export const draftSql = stored("sql", "", "browser");
export const draftName = stored("name", "", "tab");
export const draftChoice = stored("query-targets", NOBODY, "tab");
export const draftStanding = stored("standing", 0, "tab");

export const drafts = new Drafts<Draft>(
  "query",
  { sql: draftSql, name: draftName, choice: draftChoice, standing: draftStanding },
  ({ sql, name, choice }) => ({ sql: sql.trim(), name: name.trim(), choice: !isEmpty(choice) }),
);

/** The SQL and the nodes stay, for the next try. What was changed meanwhile is left alone. */
export function markSent(draft: Draft) {
  drafts.markExpendable(draft);
  if (draftName.value === draft.name) draftName.value = "";
  draftStanding.value = 0;
}

function startFrom(part: Partial<Draft>) {
  drafts.replace(part);
  drafts.markExpendable(part);
  navigate("/");
}

export function editSql(sql: string) {
  startFrom({ sql });
}

/** If its target cannot be copied there is none, or the last query's would pass for this one's. */
export function editAsNew({ query, name, target, node_names }: Query) {
  const choice = target && choiceOf(target, node_names);
  if (!choice) announce({ tone: "warn", words: "Its target cannot be copied: pick the nodes." });
  startFrom({ sql: query, name: name ?? "", choice: choice ?? NOBODY, standing: 0 });
}

export function queryHosts(hosts: Host[]) {
  aimDraftAt(drafts, hosts);
  navigate("/");
}
