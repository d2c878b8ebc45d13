import { useState } from "preact/hooks";
import { may } from "../access/session";
import type { Node } from "../api/types";
import { counted, DAY, HOUR } from "../lib/format";
import { usePages } from "../lib/pages";
import { param, route, setParam } from "../lib/router";
import { nameOf, printable } from "../lib/text";
import { Chips, Row } from "../targets/chips";
import { DoubtList } from "../targets/doubts";
import { type Fleet, platformName, useFleet } from "../targets/fleet";
import { Badge } from "../ui/badge";
import { SearchBox, Select } from "../ui/form";
import { PagedTable } from "../ui/paged-table";
import { Screen } from "../ui/screen";
import { Empty } from "../ui/states";
import { Time } from "../ui/time";
import { NoNodes } from "./no-nodes";
import { NodeLink } from "./node-link";
import { Selection } from "./selection";
import { TagByTarget } from "./tag-by-target";
import { Tags } from "./tags";

const SEEN = new Map([
  ["", { words: "Seen at any time", params: {} }],
  ["hour", { words: "Seen in the last hour", params: { seen_within: HOUR } }],
  ["not-hour", { words: "Not seen for an hour", params: { unseen_for: HOUR } }],
  ["not-day", { words: "Not seen for a day", params: { unseen_for: DAY } }],
  ["not-week", { words: "Not seen for a week", params: { unseen_for: 7 * DAY } }],
]);

export function Nodes() {
  const fleet = useFleet();
  const { params } = route.value;
  const filter = { tag: params.getAll("tag"), platform: params.getAll("platform") };
  const search = { search: param("search").trim(), ...SEEN.get(param("seen"))?.params };
  const nodes = usePages<Node>(
    ["nodes"],
    { ...filter, ...search },
    fleet.value?.size === 0 ? 2000 : 30_000,
  );
  // It outlasts a search, so that nodes can be gathered from several.
  const [selected, setSelected] = useState<Node[]>([]);
  const reload = () => {
    nodes.reload();
    fleet.reload();
  };

  const shown = nodes.value?.items ?? [];
  const ids = new Set(selected.map(({ id }) => id));
  const box = (label: string, some: Node[]) => {
    const isOn = some.every(({ id }) => ids.has(id));
    const others = () => selected.filter(({ id }) => !some.some((node) => node.id === id));
    const toggle = () => setSelected(isOn ? others() : [...others(), ...some]);
    return <input type="checkbox" aria-label={label} checked={isOn} onChange={toggle} />;
  };
  const columns = ["Node", "Platform", "Tags", "Last seen"];

  if (fleet.value?.size === 0) {
    return (
      <Screen title="Nodes">
        <NoNodes />
      </Screen>
    );
  }
  return (
    <Screen
      title="Nodes"
      about={fleet.value && `${counted(fleet.value.size, "node")} enrolled`}
      actions={may("admin") && fleet.value && <TagByTarget fleet={fleet.value} onChange={reload} />}
    >
      <Filters fleet={fleet.value} />
      <DoubtList doubts={nodes.value} />
      <PagedTable
        pages={nodes}
        columns={may("run") ? [box("Select all that are shown", shown), ...columns] : columns}
        empty={<Empty title="No node matches" />}
        row={(node) => (
          <tr key={node.id}>
            {may("run") && <td class="box">{box(`Select ${nameOf(node)}`, [node])}</td>}
            <td class="lead tight">
              <NodeLink id={node.id} node={node} />{" "}
              {node.contested && <Badge tone="warn">Clones</Badge>}
            </td>
            <td class="tight">{printable(platformName(node.platform))}</td>
            <td class="fill">
              <Tags tags={node.tags} />
            </td>
            <td class="muted tight">
              <Time at={node.last_seen} />
            </td>
          </tr>
        )}
      />
      {selected.length > 0 && (
        <Selection nodes={selected} onChange={reload} onClear={() => setSelected([])} />
      )}
    </Screen>
  );
}

function Filters({ fleet }: { fleet?: Fleet }) {
  const chips = (noun: string) => ({
    noun,
    chosen: route.value.params.getAll(noun),
    onChange: (chosen: string[]) => setParam(noun, chosen),
  });
  return (
    <div class="card picker">
      <div class="line">
        <SearchBox label="Search by name or identifier" param="search" />
        <Select
          label="Last seen"
          options={Object.fromEntries([...SEEN].map(([value, { words }]) => [value, words]))}
          value={param("seen")}
          onChange={(value) => setParam("seen", value)}
        />
      </div>
      {fleet && (
        <>
          <Row label="Platforms">
            <Chips {...chips("platform")} groups={fleet.platforms} nameOf={platformName} />
          </Row>
          <Row label="Tags">
            <Chips {...chips("tag")} groups={fleet.tags} />
          </Row>
        </>
      )}
    </div>
  );
}
