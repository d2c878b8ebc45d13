import { useMemo, useState } from "preact/hooks";
import type { Query } from "../api/types";
import { useAction } from "../lib/action";
import { counted, exact, number } from "../lib/format";
import { param, setParam } from "../lib/router";
import { clipped, hostOf, printable } from "../lib/text";
import { Dialog } from "../ui/dialog";
import { Facts } from "../ui/facts";
import { Check, SearchBox } from "../ui/form";
import { Failure } from "../ui/notice";
import { Caveats, NoLines } from "./caveats";
import { downloadCsv, downloadJsonLines } from "./download";
import { Grid } from "./grid";
import type { Line, Snapshot } from "./table";
import { linesOf, type Order } from "./view";

export function Results({ query, table }: { query: Query; table: Snapshot }) {
  const [filter, withRowless] = [param("filter"), param("nodes") === "all"];
  const [order, setOrder] = useState<Order | null>(null);
  const [opened, setOpened] = useState<Line | null>(null);
  const download = useAction();
  const lines = useMemo(
    () => linesOf(table, filter, withRowless, order),
    [table.answers, filter, withRowless, order],
  );
  const sort = (column: number) => {
    if (order?.column !== column) setOrder({ column, isDescending: false });
    else setOrder(order.isDescending ? null : { column, isDescending: true });
  };
  const button = (words: string, save: (query: Query) => Promise<void>) => (
    <button
      type="button"
      aria-busy={download.isBusy}
      onClick={() => download.run(() => save(query))}
    >
      <span class="spoken">Download </span>
      <span aria-hidden="true">↓</span> {words}
    </button>
  );
  return (
    <>
      <Caveats query={query} table={table} />
      <div class="line">
        <SearchBox label="Filter the rows" param="filter" />
        <Check
          label="Only nodes with rows"
          isOn={!withRowless}
          onChange={(isOn) => setParam("nodes", isOn ? "" : "all")}
        />
        <p class="muted grow tally-words">
          {filter.trim() && `${number(lines.length)} shown of `}
          {counted(table.rows.length, "row")} from {counted(table.nodesWithRows, "node")}
          {table.rowless.length > 0 && ` · ${number(table.rowless.length)} with none`}
          {!table.isFull && table.answers < query.succeeded + query.failed && " · reading more…"}
        </p>
        <div class="line">
          {button("CSV", downloadCsv)}
          {button("JSON Lines", downloadJsonLines)}
        </div>
      </div>
      <Failure error={download.error} />
      {lines.length ? (
        <Grid
          key={`${filter} ${withRowless}`}
          table={table}
          lines={lines}
          order={order}
          onSort={sort}
          onOpen={setOpened}
        />
      ) : (
        <NoLines query={query} table={table} isFiltered={filter.trim() !== ""} />
      )}
      {opened && <LineDialog line={opened} onClose={() => setOpened(null)} />}
    </>
  );
}

function LineDialog({ line, onClose }: { line: Line; onClose(): void }) {
  const { result, shape, cells } = line;
  return (
    <Dialog title={printable(clipped(hostOf(result), 200))} isWide onClose={onClose}>
      <p class="muted">
        <a href={`#/nodes/${result.node_id}`}>Node {result.node_id}</a> answered at{" "}
        {exact(result.answered_at)}
        {shape ? "." : ", with no rows."}
      </p>
      {shape && <Facts facts={shape.names.map((name, place) => [name, cells[place] ?? ""])} />}
    </Dialog>
  );
}
