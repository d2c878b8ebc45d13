import { may } from "../access/session";
import type { Node } from "../api/types";
import { counted, DAY, HOUR } from "../lib/format";
import { searchOf, usePages } from "../lib/pages";
import { param, route, setParam } from "../lib/router";
import { nameOf, printable, wordsIn } from "../lib/text";
import { Chips, Row } from "../targets/chips";
import { type Host, pickedHost } from "../targets/choice";
import { DoubtList } from "../targets/doubts";
import { type Fleet, useFleet } from "../targets/fleet";
import { platformName } from "../targets/words";
import { Badge } from "../ui/badge";
import { SearchBox, Select } from "../ui/form";
import { PagedTable } from "../ui/paged-table";
import { Screen } from "../ui/screen";
import { Empty } from "../ui/states";
import { Time } from "../ui/time";
import { NoNodes } from "./no-nodes";
import { NodeLink } from "./node-link";
import { Selection, selected } from "./selection";
import { TagByTarget } from "./tag-by-target";
import { Tags } from "./tags";

const SEEN = new Map([
  ["", { words: "Seen at any time", params: {} }],
  ["hour", { words: "Seen in the last hour", params: { seen_within: HOUR } }],
  ["not-hour", { words: "Not seen for an hour", params: { unseen_for: HOUR } }],
  ["not-day", { words: "Not seen for a day", params: { unseen_for: DAY } }],
  ["not-week", { words: "Not seen for a week", params: { unseen_for: 7 * DAY } }],
]);

/** Each name by which the server finds a node. */
function namesOf({ hostname, host_identifier, details }: Node): string[] {
  const system = (details as { system_info?: Record<string, unknown> } | null)?.system_info;
  const others = [system?.computer_name, system?.hardware_serial, system?.uuid];
  return [hostname, host_identifier, ...others.filter((it) => typeof it === "string")];
}

export function Nodes() {
  const fleet = useFleet();
  const { params } = route.value;
  const filter = { tag: params.getAll("tag"), platform: params.getAll("platform") };
  // The server looks for one word, and the page for the others among what it finds.
  const [longest, ...others] = wordsIn(param("search")).sort((a, b) => b.length - a.length);
  const nodes = usePages<Node>(
    ["nodes"],
    { ...filter, search: longest, ...SEEN.get(param("seen"))?.params },
    fleet.value?.size === 0 ? 2000 : 30_000,
    others.length ? searchOf(namesOf) : undefined,
  );
  const reload = () => {
    nodes.reload();
    fleet.reload();
  };

  const shown = (nodes.value?.items ?? []).map(pickedHost);
  const ticked = new Set(selected.value.map(({ value }) => value));
  const box = (label: string, some: Host[]) => {
    const isOn = some.every(({ value }) => ticked.has(value));
    const toggle = () => {
      const values = new Set(some.map(({ value }) => value));
      const rest = selected.value.filter(({ value }) => !values.has(value));
      selected.value = isOn ? rest : [...rest, ...some];
    };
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
      actions={may("admin") && fleet.value && <TagByTarget fleet={fleet} onChange={reload} />}
    >
      <Filters fleet={fleet.value} />
      <DoubtList doubts={nodes.value} />
      <PagedTable
        pages={nodes}
        columns={may("run") ? [box("Select all that are shown", shown), ...columns] : columns}
        empty={<Empty title="No node matches" />}
        row={(node) => (
          <tr key={node.id}>
            {may("run") && <td class="box">{box(`Select ${nameOf(node)}`, [pickedHost(node)])}</td>}
            <td class="lead tight">
              <NodeLink id={node.id} node={node} />{" "}
              {node.contested && <Badge tone="warn">Contested</Badge>}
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
      {may("run") && selected.value.length > 0 && <Selection listed={shown} onChange={reload} />}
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
    <div class="card picker filters">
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
