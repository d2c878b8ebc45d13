import { may } from "../access/session";
import { api, get } from "../api/client";
import type { Query } from "../api/types";
import { useLoad } from "../lib/load";
import { param, setParam } from "../lib/router";
import { printable } from "../lib/text";
import { useAnswers } from "../results/follow";
import { Results } from "../results/results";
import { Sql } from "../sql/sql";
import { DoubtList } from "../targets/doubts";
import { RecordedTarget } from "../targets/recorded";
import { Progress } from "../ui/progress";
import { Screen } from "../ui/screen";
import { Await } from "../ui/states";
import { Time } from "../ui/time";
import { QueryActions } from "./actions";
import { Failed, Waiting } from "./problems";
import { RerunOf, Reruns } from "./reruns";
import { QueryBadge, SentTo, sharesOf, targetOf } from "./status";

export function QueryScreen({ id }: { id: string }) {
  const loaded = useLoad(
    id,
    (signal) => get<Query>(api(["queries", id]), signal),
    ({ status }) => (status === "running" ? 1000 : null),
  );
  const query = loaded.value;
  return (
    <Screen
      title={query?.name ? printable(query.name) : "Query"}
      badge={query && <QueryBadge query={query} />}
      about={query && <About query={query} />}
      actions={query && may("run") && <QueryActions query={query} onChange={loaded.reload} />}
    >
      <Await loaded={loaded}>{(query) => <Answers query={query} />}</Await>
    </Screen>
  );
}

function About({ query }: { query: Query }) {
  return (
    <>
      <SentTo sent={query} />
      {query.status === "running" && (
        <>
          {" · "}expires <Time at={query.expires_at} />
        </>
      )}
    </>
  );
}

function Answers({ query }: { query: Query }) {
  const answers = useAnswers(query);
  const tab = ["failed", "waiting"].find((name) => name === param("show")) ?? "";
  return (
    <>
      <div class="card summary">
        <pre>
          <Sql sql={query.query} />
        </pre>
        <RecordedTarget words={(most) => targetOf(query, most)} />
        <Progress
          shares={sharesOf(query)}
          chosen={tab}
          onChoose={(name) => {
            setParam("search", "");
            setParam("show", name);
          }}
        />
      </div>
      {query.rerun_of && <RerunOf query={query} id={query.rerun_of} />}
      <Reruns query={query} />
      <DoubtList doubts={query.doubts} isPast />
      {tab === "" && (
        <Await loaded={answers}>{({ table }) => <Results query={query} table={table} />}</Await>
      )}
      {tab === "failed" && <Failed query={query} />}
      {tab === "waiting" && <Waiting query={query} />}
    </>
  );
}
