import { identity } from "../access/session";
import { api } from "../api/client";
import { create, opener } from "../api/create";
import type { Query } from "../api/types";
import { DAY, HOUR } from "../lib/format";
import { usePages } from "../lib/pages";
import { Editor } from "../sql/editor";
import { Sql } from "../sql/sql";
import { Row } from "../targets/chips";
import { Launcher } from "../targets/launcher";
import type { Job } from "../targets/sending";
import { SetAside } from "../targets/set-aside";
import { Check, NameBox, Select } from "../ui/form";
import { Screen } from "../ui/screen";
import {
  draftChoice,
  draftName,
  draftSql,
  draftStanding,
  drafts,
  editSql,
  markSent,
} from "./draft";
import { QueryRow } from "./queries";
import { SqlLine } from "./query-link";

const EXAMPLES = {
  "Operating systems": "SELECT name, version, arch FROM os_version",
  Processes: "SELECT pid, name, path, uid FROM processes",
  Users: "SELECT uid, username, shell FROM users",
  Uptime: "SELECT days, hours, minutes FROM uptime",
};

const LIFETIMES = {
  [HOUR]: "for an hour",
  [DAY]: "for a day",
  [7 * DAY]: "for a week",
  [30 * DAY]: "for 30 days",
};

function prepare(): Job {
  const draft = drafts.current();
  if (!draft.sql.trim()) throw new Error("write the SQL first");
  const lifetime = draft.standing;
  const body = {
    query: draft.sql,
    name: draft.name.trim() || undefined,
    created_by: identity.value?.name,
    ...(lifetime > 0 && { standing: true, expires_in: lifetime }),
  };
  const open = opener("query");
  return {
    verb: "Run on",
    subject: <Sql sql={draft.sql} />,
    isStanding: lifetime > 0,
    async send(targets) {
      const id = await create(api(["queries"]), { ...body, ...targets });
      markSent(draft);
      open(id);
    },
  };
}

export function NewQuery() {
  return (
    <Screen title="New query">
      <SetAside drafts={drafts} excerpt={({ sql }) => <SqlLine sql={sql} />} />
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
      <Launcher choice={draftChoice} verb="Run" what="The query" prepare={prepare}>
        <Options />
      </Launcher>
      <Recent />
    </Screen>
  );
}

function Options() {
  const stand = (seconds: number) => {
    draftStanding.value = seconds;
  };
  return (
    <Row label="Query">
      <NameBox
        name={draftName.value}
        onChange={(name) => {
          draftName.value = name;
        }}
      />
      <Check
        label="Standing: also ask nodes that come to match"
        isOn={draftStanding.value > 0}
        onChange={(isOn) => stand(isOn ? DAY : 0)}
      />
      {draftStanding.value > 0 && (
        <Select
          label="How long it stands"
          options={LIFETIMES}
          value={String(draftStanding.value)}
          onChange={(value) => stand(Number(value))}
        />
      )}
    </Row>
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
