import { api, get } from "../api/client";
import type { Carve, CarveNode } from "../api/types";
import { bytes, counted } from "../lib/format";
import { useLoad } from "../lib/load";
import { usePages } from "../lib/pages";
import { param, setParam } from "../lib/router";
import { clipped, printable } from "../lib/text";
import { NodeLink } from "../nodes/node-link";
import { Cancel } from "../queries/actions";
import { DoubtList } from "../targets/doubts";
import { Badge } from "../ui/badge";
import { PagedTable } from "../ui/paged-table";
import { Progress } from "../ui/progress";
import { Screen } from "../ui/screen";
import { Await, Empty } from "../ui/states";
import { Time } from "../ui/time";
import { ArchiveButton } from "./archive";
import { CarveBadge, STATES, sharesOf } from "./standing";

export function CarveScreen({ id }: { id: string }) {
  const loaded = useLoad(
    id,
    (signal) => get<Carve>(api(["carves", id]), signal),
    ({ status }) => (status === "running" ? 1000 : null),
  );
  const carve = loaded.value;
  return (
    <Screen
      title="Carve"
      badge={carve && <CarveBadge carve={carve} />}
      about={
        carve && (
          <>
            Sent to {counted(carve.expected, "node")} <Time at={carve.created_at} />
          </>
        )
      }
      actions={carve?.waiting ? <Cancel id={id} noun="carve" onChange={loaded.reload} /> : null}
    >
      <Await loaded={loaded}>{(carve) => <CarveNodes carve={carve} />}</Await>
    </Screen>
  );
}

function CarveNodes({ carve }: { carve: Carve }) {
  const state = param("show");
  const pace = carve.status === "running" ? 2000 : null;
  const nodes = usePages<CarveNode>(
    ["carves", carve.id, "nodes"],
    { limit: state ? 1000 : 100 },
    pace,
  );
  return (
    <>
      <div class="card summary">
        <pre>
          {printable(carve.path)} {carve.glob && <Badge>with wildcards</Badge>}
        </pre>
        <Progress
          shares={sharesOf(carve)}
          chosen={state}
          onChoose={(name) => setParam("show", name === state ? "" : name)}
        />
      </div>
      <DoubtList doubts={carve.doubts} />
      <p class="hint">
        {carve.waiting > 0 && "osquery begins an upload on the next whole minute. "}
        An archive comes from a machine that may be hostile: list it with <code>tar -tvf</code>{" "}
        before you unpack it.
      </p>
      <PagedTable
        pages={nodes}
        keep={state ? (node) => node.state === state : undefined}
        columns={["Node", "State", "Detail", ""]}
        empty={<Empty title="No node is in that state" />}
        row={(node) => (
          <tr key={node.node_id}>
            <td class="lead tight">
              <NodeLink id={node.node_id} node={node} />
            </td>
            <td class="tight">
              <Badge tone={STATES[node.state].tone}>{STATES[node.state].label}</Badge>
            </td>
            <td class={node.error ? "error" : "muted fill"}>
              <p>{detailOf(node)}</p>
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

function detailOf({ error, size, received, state }: CarveNode): string {
  if (error) return printable(clipped(error, 2000));
  if (size === null) return "";
  return state === "done" ? bytes(size) : `${bytes(received ?? 0)} of ${bytes(size)}`;
}
