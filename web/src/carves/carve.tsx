import { api, get, send } from "../api/client";
import type { Carve, CarveNode } from "../api/types";
import { bytes, counted, number } from "../lib/format";
import { useLoad } from "../lib/load";
import { announce } from "../lib/news";
import { usePages } from "../lib/pages";
import { param, replace, route, setParam } from "../lib/router";
import { clipped, printable } from "../lib/text";
import { NodeCell } from "../nodes/node-link";
import { recordedTarget, SentTo } from "../queries/status";
import { DoubtList } from "../targets/doubts";
import { RecordedTarget } from "../targets/recorded";
import { Badge } from "../ui/badge";
import { DangerButton } from "../ui/dialog";
import { PagedTable } from "../ui/paged-table";
import { Progress } from "../ui/progress";
import { Screen } from "../ui/screen";
import { Await, Empty } from "../ui/states";
import { Time } from "../ui/time";
import { ArchiveButton } from "./archive";
import { CarveBadge, STATES, sharesOf } from "./status";

export function CarveScreen({ id }: { id: string }) {
  const loaded = useLoad(
    id,
    (signal) => get<Carve>(api(["carves", id]), signal),
    ({ status }) => (status === "running" ? 1000 : null),
  );
  const carve = loaded.value;
  return (
    <Screen
      title={carve?.name ? `Carve: ${printable(carve.name)}` : "Carve"}
      badge={carve && <CarveBadge carve={carve} />}
      about={carve && <SentTo sent={carve} />}
      actions={carve && <Actions carve={carve} onChange={loaded.reload} />}
    >
      <Await loaded={loaded}>{(carve) => <CarveNodes carve={carve} />}</Await>
    </Screen>
  );
}

function Actions({ carve, onChange }: { carve: Carve; onChange(): void }) {
  const cancel = () => send("POST", api(["carves", carve.id, "cancel"])).then(onChange);
  const remove = async () => {
    await send("DELETE", api(["carves", carve.id]));
    announce({
      tone: "good",
      words: `The carve of ${printable(clipped(carve.path, 200))} was deleted.`,
    });
    if (route.value.path === `/carves/${carve.id}`) replace("/carves");
  };
  return (
    <>
      {carve.status === "running" && (
        <DangerButton
          label="Cancel"
          title="Cancel this carve?"
          verb="Cancel the carve"
          act={cancel}
        >
          <p>No more nodes are asked, and uploads stop. The archives that are whole are kept.</p>
        </DangerButton>
      )}
      <DangerButton label="Delete" title="Delete this carve?" verb="Delete the carve" act={remove}>
        <pre class="block">{printable(carve.path)}</pre>
        <p>It stops, and its archives are deleted for good: {number(carve.done)} so far.</p>
      </DangerButton>
    </>
  );
}

function CarveNodes({ carve }: { carve: Carve }) {
  const state = param("show");
  const pace = carve.status === "running" ? 2000 : null;
  const filter = state
    ? { key: state, keep: (node: CarveNode) => node.state === state }
    : undefined;
  const nodes = usePages(["carves", carve.id, "nodes"], {}, pace, filter);
  return (
    <>
      <div class="card summary">
        <pre>
          {printable(carve.path)} {carve.glob && <Badge>with wildcards</Badge>}
        </pre>
        <RecordedTarget words={(most) => recordedTarget(carve, most)} />
        <Progress
          shares={sharesOf(carve)}
          chosen={state}
          onChoose={(name) => setParam("show", name === state ? "" : name)}
        />
      </div>
      <DoubtList doubts={carve.doubts} isPast />
      <p class="hint">
        {carve.waiting > 0 && "osquery begins an upload on the next whole minute. "}
        An archive comes from a machine that may be hostile: list it with <code>tar -tvf</code>{" "}
        before you unpack it.
      </p>
      <PagedTable
        pages={nodes}
        columns={["Node", "State", "Detail", ""]}
        empty={<Empty title="No node is in that state" />}
        row={(node) => (
          <tr key={node.node_id}>
            <NodeCell node={node} />
            <td class="tight">
              <Badge tone={STATES[node.state].tone}>{STATES[node.state].label}</Badge>
            </td>
            <td class={node.error ? "error" : "muted fill"}>
              <Detail node={node} />
            </td>
            <td class="end">
              {node.state === "done" && <ArchiveButton carve={carve.id} node={node} />}
            </td>
          </tr>
        )}
      />
    </>
  );
}

function Detail({ node }: { node: CarveNode }) {
  const { error, size, received, state, last_seen } = node;
  if (error) return <p>{printable(clipped(error, 2000))}</p>;
  const unnamed = node.left_out_count - node.left_out.length;
  return (
    <>
      {state === "waiting" && <p>Last seen {last_seen ? <Time at={last_seen} /> : "never"}</p>}
      {size !== null && (
        <p>{state === "done" ? bytes(size) : `${bytes(received ?? 0)} of ${bytes(size)}`}</p>
      )}
      {node.sha256 && (
        <p>
          SHA-256 <code class="hash">{node.sha256}</code>
        </p>
      )}
      {node.left_out_count > 0 && (
        <details>
          <summary class="gaps">{counted(node.left_out_count, "path")} left out</summary>
          {node.left_out.map(({ path, cause }) => (
            <p key={path}>
              <code>{printable(path)}</code>: {printable(cause)}
            </p>
          ))}
          {unnamed > 0 && <p>and {counted(unnamed, "other")}</p>}
        </details>
      )}
    </>
  );
}
