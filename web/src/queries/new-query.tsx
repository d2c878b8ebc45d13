import { identity } from "../access/session";
import { api } from "../api/client";
import { create } from "../api/create";
import type { Query, Targets } from "../api/types";
import { usePages } from "../lib/pages";
import { Editor } from "../sql/editor";
import { Sql } from "../sql/sql";
import { Launcher } from "../targets/launcher";
import { Screen } from "../ui/screen";
import { draftChoice, draftSql, editSql } from "./draft";
import { QueryRow } from "./queries";

const EXAMPLES = {
  "Operating systems": "SELECT name, version, arch FROM os_version",
  Processes: "SELECT pid, name, path, uid FROM processes",
  Users: "SELECT uid, username, shell FROM users",
  Uptime: "SELECT days, hours, minutes FROM uptime",
};

export function NewQuery() {
  const run = (targets: Targets) => {
    const body = { query: draftSql.value, created_by: identity.value?.name, ...targets };
    return create("queries", api(["queries"]), body);
  };
  return (
    <Screen title="New query">
      <div class="card flush composer">
        <Editor
          sql={draftSql.value}
          onChange={(sql) => {
            draftSql.value = sql;
          }}
        />
        {!draftSql.value && (
          <p class="line examples">
            Or start from
            {Object.entries(EXAMPLES).map(([name, sql]) => (
              <button key={name} type="button" class="link" onClick={() => editSql(sql)}>
                {name}
              </button>
            ))}
          </p>
        )}
      </div>
      <Launcher
        choice={draftChoice}
        verb="Run"
        subject={<Sql sql={draftSql.value} />}
        lacking={() => (draftSql.value.trim() ? null : "write the SQL first")}
        launch={run}
      />
      <Recent />
    </Screen>
  );
}

function Recent() {
  const queries = usePages<Query>(["queries"], { limit: 5 }, 5000).value?.items;
  if (!queries?.length) return null;
  return (
    <section class="stack">
      <h2>Recent queries</h2>
      <div class="card flush">
        <table class="list">
          <tbody>
            {queries.map((query) => (
              <QueryRow key={query.id} query={query} />
            ))}
          </tbody>
        </table>
      </div>
    </section>
  );
}
