import { useState } from "preact/hooks";
import type { Query } from "../api/types";
import { useAction } from "../lib/action";
import { counted, number } from "../lib/format";
import { Dialog } from "../ui/dialog";
import { Failure } from "../ui/notice";
import { downloadCsv, downloadJsonLines, downloadLines, type Job } from "./download";
import type { Line, Snapshot } from "./table";

interface Props {
  query: Query;
  table: Snapshot;
  /** What is on screen, if a filter or an order makes that differ from the whole. */
  view: Line[] | null;
}

export function Downloads({ query, table, view }: Props) {
  const action = useAction("The download of results");
  const [read, setRead] = useState(0);
  const [isChoosing, setIsChoosing] = useState(false);
  const start = (save: (job: Job) => unknown) => {
    setIsChoosing(false);
    action.run(async () => save({ query, columns: table.columns.names, onProgress: setRead }));
  };
  const button = (words: string, save: (job: Job) => unknown) => (
    <button
      type="button"
      aria-busy={action.isBusy}
      onClick={() => (view ? setIsChoosing(true) : start(save))}
    >
      <span class="spoken">Download </span>
      <span aria-hidden="true">↓</span> {words}
    </button>
  );
  const choice = (words: string, save: (job: Job) => unknown, about: string) => (
    <div>
      <button type="button" onClick={() => start(save)}>
        {words}
      </button>
      <p class="hint">{about}</p>
    </div>
  );
  const isWhole = !table.isFull && table.answers >= query.answered;
  const all = isWhole ? `All ${counted(table.rows.length, "row")}` : "All rows";
  const whole = "Not filtered or sorted, and with the nodes that failed or had no rows.";
  return (
    <>
      <div class="line">
        {button("CSV", downloadCsv)}
        {button("JSON Lines", downloadJsonLines)}
      </div>
      {action.isBusy && (
        <p class="muted whole-line">
          Making the file: {number(read)} of {counted(query.answered, "answer")} read…
        </p>
      )}
      <Failure error={action.error} />
      {isChoosing && view && (
        <Dialog title="Download which rows?" onClose={() => setIsChoosing(false)}>
          {choice(
            `The ${counted(view.filter((line) => line.shape).length, "row")} shown, as CSV`,
            () => downloadLines(query, table, view),
            "Filtered and sorted as on the screen.",
          )}
          {choice(`${all}, as CSV`, downloadCsv, whole)}
          {choice(`${all}, as JSON Lines`, downloadJsonLines, `${whole} A line for each node.`)}
        </Dialog>
      )}
    </>
  );
}
