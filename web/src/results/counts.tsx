// How many nodes have each value of some columns. The server counts, so it covers every result.

import { useMemo, useState } from "preact/hooks";
import { api, get } from "../api/client";
import type { Counts, NamedNode, Query, ValueCount } from "../api/types";
import { counted, number, sentence } from "../lib/format";
import { useLoad } from "../lib/load";
import { usePages } from "../lib/pages";
import { param, setParam } from "../lib/router";
import { clipped, containing, naturally, printable } from "../lib/text";
import { NodeCell, NodeLink } from "../nodes/node-link";
import { Chip } from "../targets/chips";
import { Badge } from "../ui/badge";
import { Dialog } from "../ui/dialog";
import { Facts } from "../ui/facts";
import { SearchBox } from "../ui/form";
import { Notice } from "../ui/notice";
import { PagedTable } from "../ui/paged-table";
import { Await, Empty, Loading } from "../ui/states";
import type { Snapshot } from "./table";

const MOST_SHOWN = 500;
/** The most that the server counts. */
const MOST_SEARCHED = 100_000;
/** A value on no more than this share of the nodes is called rare. */
const RARE = 0.05;
const MOST_NAMED = 3;

interface Props {
  query: Query;
  table: Snapshot;
  columns: string[];
}

export function ValueCounts({ query, table, columns }: Props) {
  const order = param("order") === "rare" ? "rare" : "common";
  const search = param("value").trim();
  const limit = search ? MOST_SEARCHED : MOST_SHOWN;
  const url = api(["queries", query.id, "counts"], { by: columns, order, limit });
  const counts = useLoad(
    `${query.status} ${url}`,
    (signal) => get<Counts>(url, signal),
    () => (query.status === "running" ? 3000 : null),
  );
  return (
    <>
      <div class="line">
        <SearchBox label="Find a value" param="value" />
        <div class="chips">
          <Chip
            name="Commonest first"
            isOn={order === "common"}
            onClick={() => setParam("order", "")}
          />
          <Chip
            name="Rarest first"
            isOn={order === "rare"}
            onClick={() => setParam("order", "rare")}
          />
        </div>
        {counts.value && (
          <p class="muted">
            {counted(counts.value.distinct, "value")} on {number(counts.value.counted)} of{" "}
            {counted(counts.value.expected, "node")}
          </p>
        )}
      </div>
      <Await loaded={counts}>
        {(value) => (
          <>
            <Uncounted counts={value} />
            <Bars
              query={query}
              table={table}
              counts={value}
              search={search}
              isStale={counts.isStale}
            />
          </>
        )}
      </Await>
    </>
  );
}

function Uncounted({ counts }: { counts: Counts }) {
  const { unanswered, failed, no_rows, no_column, truncated } = counts.not_covered;
  const gaps: [number, string][] = [
    [unanswered, "with no answer"],
    [failed, "that failed"],
    [no_rows, "with no rows"],
    [no_column, "with rows that lack a column"],
    [truncated, "with values past the most that can be counted"],
  ];
  const words = gaps.flatMap(([count, why]) => (count ? `${counted(count, "node")} ${why}` : []));
  if (!words.length) return null;
  const isWhole = counts.counted + no_rows === counts.expected;
  return (
    <Notice tone={isWhole ? "plain" : "warn"}>
      {sentence(`not counted: ${words.join("; ")}`)}
      {counts.rows_not_counted > 0 &&
        ` That leaves out ${counted(counts.rows_not_counted, "row")}.`}
    </Notice>
  );
}

interface BarsProps {
  query: Query;
  table: Snapshot;
  counts: Counts;
  search: string;
  /** Whether the counts are those from before the search, and so only the first few. */
  isStale: boolean;
}

function Bars({ query, table, counts, search, isStale }: BarsProps) {
  const [opened, setOpened] = useState<ValueCount | null>(null);
  const found = useMemo(() => {
    const matches = containing(search);
    const found = counts.items.filter(({ values }) => matches(values));
    // In a list that the server cut short, another order would have gaps that pass for absences.
    return counts.items.length < counts.distinct ? found : withNaturalTies(found);
  }, [counts, search]);
  if (isStale && search && counts.items.length < counts.distinct) return <Loading />;
  if (!found.length && isStale) return <Loading />;
  if (!found.length) return <Empty title={search ? "No value matches" : "No value is counted"} />;

  const shown = found.slice(0, MOST_SHOWN);
  const all = search ? found.length : counts.distinct;
  const highest = Math.max(counts.counted, ...shown.map(({ nodes }) => nodes));
  const row = (item: ValueCount) => {
    const isRare = item.nodes <= RARE * counts.counted;
    const named = item.nodes > MOST_NAMED ? [] : item.node_ids;
    return (
      <tr key={JSON.stringify(item.values)}>
        {item.values.map((value, place) => (
          <td key={place} class="value">
            {value ? <code>{printable(clipped(value, 120))}</code> : <em class="muted">empty</em>}
          </td>
        ))}
        <td class="tight">
          <button type="button" class="link" onClick={() => setOpened(item)}>
            {counted(item.nodes, "node")}
          </button>
        </td>
        <td class="muted tight">{counted(item.rows, "row")}</td>
        <td class="share">
          <div class="chips">
            <span
              class={`share-bar ${isRare ? "warn" : "busy"}`}
              style={{ width: `${(100 * item.nodes) / highest}%` }}
            />
            {isRare && <Badge tone="warn">rare</Badge>}
            {named.map((id) => {
              const result = table.results.get(id);
              return result && <NodeLink key={id} id={id} node={result} />;
            })}
          </div>
        </td>
      </tr>
    );
  };
  return (
    <div class="card flush">
      <table class="list" aria-label="Counts">
        <thead>
          <tr>
            {counts.columns.map((column) => (
              <th key={column}>{printable(clipped(column, 60))}</th>
            ))}
            <th>Nodes</th>
            <th>Rows</th>
            <th>Share of the nodes counted</th>
          </tr>
        </thead>
        <tbody>{shown.map(row)}</tbody>
      </table>
      {all > shown.length && (
        <p class="line more">
          These are the first {number(shown.length)} of {counted(all, "value")}.
        </p>
      )}
      {opened && (
        <Holders query={query} by={counts.columns} item={opened} onClose={() => setOpened(null)} />
      )}
    </div>
  );
}

function withNaturalTies(items: ValueCount[]): ValueCount[] {
  const ties = new Map<string, ValueCount[]>();
  for (const item of items) {
    const size = `${item.nodes} ${item.rows}`;
    if (!ties.has(size)) ties.set(size, []);
    ties.get(size)?.push(item);
  }
  const byValues = (a: ValueCount, b: ValueCount) =>
    a.values.map((value, column) => naturally(value, b.values[column] ?? "")).find(Boolean) ?? 0;
  return [...ties.values()].flatMap((tied) => tied.sort(byValues));
}

function Holders(props: { query: Query; by: string[]; item: ValueCount; onClose(): void }) {
  const { query, by, item } = props;
  const nodes = usePages<NamedNode & { rows: number }>(
    ["queries", query.id, "counts", "nodes"],
    { by, value: item.values },
    null,
  );
  return (
    <Dialog title="The nodes with this value" onClose={props.onClose}>
      <Facts facts={by.map((column, place) => [column, item.values[place] ?? ""])} />
      <PagedTable
        pages={nodes}
        columns={["Node", "Rows"]}
        empty={<Empty title="No node has it" />}
        row={(node) => (
          <tr key={node.node_id}>
            <NodeCell node={node} />
            <td class="tight">
              <a href={`#/queries/${query.id}?node=${node.node_id}`} onClick={props.onClose}>
                {counted(node.rows, "row")}
              </a>
            </td>
          </tr>
        )}
      />
    </Dialog>
  );
}
