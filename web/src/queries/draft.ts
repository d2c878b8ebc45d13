// The query that is being written. It is kept in the browser, so no fault of the server loses it.

import { navigate } from "../lib/router";
import { stored } from "../lib/stored";
import type { Named } from "../lib/text";
import { NOBODY, pickedHost } from "../targets/choice";

export const draftSql = stored("sql", "", "browser");
export const draftChoice = stored("query-targets", NOBODY, "tab");

export function editSql(sql: string) {
  draftSql.value = sql;
  navigate("/");
}

/** With no target, or the last query's would pass for this one's. */
export function editAsNew(sql: string) {
  draftChoice.value = NOBODY;
  editSql(sql);
}

export function queryNodes(nodes: Named[]) {
  draftChoice.value = { ...NOBODY, hosts: nodes.map(pickedHost) };
  navigate("/");
}
