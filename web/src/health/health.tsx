import type { Stats } from "../api/types";
import { counted, duration, number } from "../lib/format";
import { printable } from "../lib/text";
import { Badge } from "../ui/badge";
import { Screen } from "../ui/screen";
import { Await, Loading } from "../ui/states";
import { Chart } from "./chart";
import { ratesOf, samples } from "./samples";
import { findingsOf, savingOf } from "./words";

export function HealthScreen() {
  const loaded = samples.value;
  const stats = loaded?.error ? undefined : loaded?.value?.at(-1);
  const about =
    stats &&
    `This instance has run for ${duration(stats.uptime_seconds)}` +
      (stats.held_reads ? `, and is holding ${counted(stats.held_reads, "check-in")} open` : "");
  return (
    <Screen title="Health" about={about}>
      {loaded ? (
        // Old figures would say that all is well.
        <Await loaded={loaded.error ? { ...loaded, value: undefined } : loaded}>
          {(history) => stats && <Report history={history} stats={stats} />}
        </Await>
      ) : (
        <Loading />
      )}
    </Screen>
  );
}

function Report({ history, stats }: { history: Stats[]; stats: Stats }) {
  const rates = ratesOf(history);
  return (
    <>
      <p class="card saving">{savingOf(stats)}</p>
      <div class="tiles" hidden={!stats.serves_agents || stats.check_ins.hit === null}>
        <Chart
          title="Cache hit rate"
          rates={rates}
          least={100}
          series={[{ label: "of check-ins", unit: "%", read: (it) => it.hitRate }]}
        >
          A node checks in to ask whether it has a query. On a hit, the cache says no, and the
          database is not read.
        </Chart>
        <Chart
          title="Load, a minute"
          rates={rates}
          least={10}
          series={[
            { label: "check-ins", unit: "", read: (it) => Math.round(it.checkIns) },
            { label: "database statements", unit: "", read: (it) => Math.round(it.statements) },
          ]}
        >
          The gap between the lines is what the cache saves. Statements also count those of running
          queries, and of this page.
        </Chart>
        <Chart
          title="Repair's lag"
          rates={rates}
          least={stats.max_staleness_seconds}
          series={[{ label: "behind the database", unit: " s", read: (it) => it.lag }]}
        >
          Repair lists the nodes that have work. If it falls {number(stats.max_staleness_seconds)} s
          behind, check-ins bypass the cache, so no query stays hidden.
        </Chart>
      </div>
      <div class="card flush">
        <table class="list">
          <tbody>
            {findingsOf(stats).map(({ part, isWell, words }) => (
              <tr key={part}>
                <td class="lead tight">{part}</td>
                <td class="tight">
                  <Badge tone={isWell ? "good" : "bad"}>{isWell ? "OK" : "Needs attention"}</Badge>
                </td>
                <td class="fill">{printable(words)}</td>
              </tr>
            ))}
          </tbody>
        </table>
      </div>
    </>
  );
}
