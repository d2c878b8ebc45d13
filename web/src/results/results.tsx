import { useMemo, useState } from "preact/hooks";
import type { Query } from "../api/types";
import { useAction } from "../lib/action";
import { counted, exact, number } from "../lib/format";
import { param, setParam } from "../lib/router";
import { nameOf } from "../lib/text";
import { Dialog } from "../ui/dialog";
import { Facts } from "../ui/facts";
import { Check, SearchBox } from "../ui/form";
import { Failure } from "../ui/notice";
import { Caveats, NoLines } from "./caveats";
import { downloadCsv, downloadJsonLines, type Job } from "./download";
import { Grid } from "./grid";
import type { Line, Snapshot } from "./table";
import { filtered, nextOrder, orderOf, Sorter } from "./view";

export function Results({ query, table }: { query: Query; table: Snapshot }) {
  const [filter, withRowless] = [param("filter"), param("nodes") === "all"];
  const order = orderOf(param("sort"));
  const [opened, setOpened] = useState<Line | null>(null);
  const download = useAction();
  const [downloaded, setDownloaded] = useState(0);
  const sorter = useMemo(() => new Sorter(order, withRowless), [param("sort"), withRowless]);
  const sorted = useMemo(() => sorter.linesOf(table), [sorter, table.answers]);
  const lines = useMemo(() => filtered(sorted, filter), [sorted, filter]);
  const button = (words: string, save: (job: Job) => Promise<void>) => (
    <button
      type="button"
      aria-busy={download.isBusy}
      onClick={() =>
        download.run(() => save({ query, columns: table.columns.names, onProgress: setDownloaded }))
      }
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
      {download.isBusy && (
        <p class="muted">
          Making the file: {number(downloaded)} of{" "}
          {counted(query.succeeded + query.failed, "answer")} read…
        </p>
      )}
      <Failure error={download.error} />
      {lines.length ? (
        <Grid
          key={`${filter} ${withRowless}`}
          table={table}
          lines={lines}
          order={order}
          onSort={(column) => setParam("sort", nextOrder(order, column))}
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
    <Dialog title={nameOf(result, 200)} isWide onClose={onClose}>
      <p class="muted">
        <a href={`#/nodes/${result.node_id}`}>Node {result.node_id}</a> answered at{" "}
        {exact(result.answered_at)}
        {shape ? "." : ", with no rows."}
      </p>
      {shape && <Facts facts={shape.names.map((name, place) => [name, cells[place] ?? ""])} />}
    </Dialog>
  );
}
