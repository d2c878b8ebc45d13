import { useMemo, useState } from "preact/hooks";
import type { Query } from "../api/types";
import { counted, exact, number } from "../lib/format";
import { param, route, setParam } from "../lib/router";
import { clipped, nameOf, toggled } from "../lib/text";
import { Chip } from "../targets/chips";
import { Dialog } from "../ui/dialog";
import { Facts } from "../ui/facts";
import { Check, SearchBox } from "../ui/form";
import { Caveats, NoLines } from "./caveats";
import { ValueCounts } from "./counts";
import { Downloads } from "./downloads";
import { Grid } from "./grid";
import type { Line, Snapshot } from "./table";
import { filtered, nextOrder, orderOf, Sorter } from "./view";

interface Props {
  query: Query;
  table: Snapshot;
}

export function Results({ query, table }: Props) {
  const by = route.value.params.getAll("by");
  return (
    <>
      <Caveats query={query} table={table} />
      <CountBy columns={table.columns.names} chosen={by} />
      {by.length ? (
        <ValueCounts query={query} table={table} columns={by} />
      ) : (
        <Rows query={query} table={table} />
      )}
    </>
  );
}

function CountBy({ columns, chosen }: { columns: string[]; chosen: string[] }) {
  const names = [...new Set([...columns, ...chosen])].filter(Boolean);
  if (!names.length) return null;
  return (
    <fieldset class="pick count-by">
      <legend>Count by</legend>
      <div class="chips">
        {names.map((name) => (
          <Chip
            key={name}
            name={clipped(name, 60)}
            isOn={chosen.includes(name)}
            onClick={() => setParam("by", toggled(chosen, name))}
          />
        ))}
        {chosen.length > 0 && (
          <button type="button" class="link" onClick={() => setParam("by", "")}>
            Show the rows
          </button>
        )}
      </div>
    </fieldset>
  );
}

function Rows({ query, table }: Props) {
  const [filter, node, sort] = [param("filter").trim(), param("node"), param("sort")];
  const withRowless = param("nodes") === "all" || node !== "";
  const order = orderOf(sort);
  const [opened, setOpened] = useState<Line | null>(null);
  const sorter = useMemo(() => new Sorter(order, withRowless), [sort, withRowless]);
  const sorted = useMemo(() => sorter.linesOf(table), [sorter, table.answers]);
  const lines = useMemo(() => filtered(sorted, filter, node), [sorted, filter, node]);
  const rows = useMemo(() => lines.filter((line) => line.shape).length, [lines]);
  const isFiltered = filter !== "" || node !== "";
  const only = table.results.get(Number(node));
  return (
    <>
      <div class="line">
        <SearchBox label="Filter the rows" param="filter" />
        {node ? (
          <Chip
            name={`Only ${only ? nameOf(only) : `node ${node}`} ✕`}
            isOn
            onClick={() => setParam("node", "")}
          />
        ) : (
          <Check
            label="Only nodes with rows"
            isOn={!withRowless}
            onChange={(isOn) => setParam("nodes", isOn ? "" : "all")}
          />
        )}
        <p class="muted grow tally-words">
          {isFiltered && `${number(rows)} shown of `}
          {counted(table.rows.length, "row")} from {counted(table.nodesWithRows, "node")}
          {table.rowless.length > 0 && ` · ${number(table.rowless.length)} with none`}
          {!table.isFull && table.answers < query.answered && " · reading more…"}
        </p>
        <Downloads query={query} table={table} view={isFiltered || order ? lines : null} />
      </div>
      {lines.length ? (
        <Grid
          key={`${filter} ${node} ${withRowless}`}
          name={`${filter} ${node} ${withRowless}`}
          table={table}
          lines={lines}
          order={order}
          onSort={(column) => setParam("sort", nextOrder(order, column))}
          onOpen={setOpened}
        />
      ) : (
        <NoLines query={query} table={table} isFiltered={isFiltered} />
      )}
      {opened && <LineDialog line={opened} onClose={() => setOpened(null)} />}
    </>
  );
}

function LineDialog({ line, onClose }: { line: Line; onClose(): void }) {
  const { result, shape, cells } = line;
  return (
    <Dialog title={nameOf(result, 200)} isWide onClose={onClose}>
      <p class="muted">
        <a href={`#/nodes/${result.node_id}`}>Node {result.node_id}</a> answered at{" "}
        {exact(result.answered_at)}
        {shape ? "." : ", with no rows."}
        {result.contested && " It is contested: one machine answered for several."}
      </p>
      {shape && <Facts facts={shape.names.map((name, place) => [name, cells[place] ?? ""])} />}
    </Dialog>
  );
}
