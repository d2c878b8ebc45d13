// The query that is being written. It is kept in the browser, so no fault of the server loses it.

import type { Query } from "../api/types";
import { navigate } from "../lib/router";
import { stored } from "../lib/stored";
import { type Choice, type Host, NOBODY } from "../targets/choice";

export interface Draft {
  sql: string;
  name: string;
  choice: Choice;
}

export const draftSql = stored("sql", "", "browser");
export const draftName = stored("name", "", "tab");
export const draftChoice = stored("query-targets", NOBODY, "tab");
/** For how many seconds the query is to stand, or 0. */
export const draftStanding = stored("standing", 0, "tab");
/** Unsent drafts that something else took the place of, the latest first. */
export const setAside = stored<Draft[]>("set-aside", [], "browser");
/** What can be had again, because it was sent or was not the user's own work. */
const expendable = stored<Partial<Draft>>("expendable", {}, "browser");

export function currentDraft(): Draft {
  return { sql: draftSql.value, name: draftName.value, choice: draftChoice.value };
}

/** The SQL and the nodes stay, for the next try. What was changed meanwhile is left alone. */
export function markSent(draft: Draft) {
  expendable.value = draft;
  if (draftName.value === draft.name) draftName.value = "";
  draftStanding.value = 0;
}

/** Sets the draft aside if that would lose SQL or a list of hosts. */
function replaceDraft(part: Partial<Draft>) {
  const now = currentDraft();
  const next = { ...now, ...part };
  const isLost = (field: keyof Draft) =>
    [next, expendable.value].every(
      (it) => JSON.stringify(it[field]) !== JSON.stringify(now[field]),
    );
  if ((now.sql.trim() && isLost("sql")) || (now.choice.hosts.length && isLost("choice"))) {
    setAside.value = [now, ...setAside.value];
  }
  draftSql.value = next.sql;
  draftName.value = next.name;
  draftChoice.value = next.choice;
}

function startFrom(part: Partial<Draft>) {
  replaceDraft(part);
  expendable.value = { ...expendable.value, ...part };
  navigate("/");
}

export function discard(draft: Draft) {
  setAside.value = setAside.value.filter((other) => other !== draft);
}

export function restore(draft: Draft) {
  discard(draft);
  replaceDraft(draft);
}

export function editSql(sql: string) {
  startFrom({ sql });
}

/** With no target, or the last query's would pass for this one's. */
export function editAsNew({ query, name }: Query) {
  draftStanding.value = 0;
  startFrom({ sql: query, name: name ?? "", choice: NOBODY });
}

export function queryHosts(hosts: Host[]) {
  startFrom({ choice: { ...NOBODY, hosts } });
}
