import type { Carve } from "../api/types";
import { number } from "../lib/format";
import { searchOf, usePages } from "../lib/pages";
import { clipped, printable } from "../lib/text";
import { authorOf, ByAndWhen, recordedTarget } from "../queries/status";
import { SearchedNames } from "../targets/recorded";
import { SearchBox } from "../ui/form";
import { PagedTable } from "../ui/paged-table";
import { Bar } from "../ui/progress";
import { Screen } from "../ui/screen";
import { Empty } from "../ui/states";
import { CarveBadge, sharesOf, statusOf } from "./status";

function wordsOf(carve: Carve): string[] {
  const shown = [statusOf(carve).words, authorOf(carve), recordedTarget(carve, Infinity)];
  return [carve.id, carve.name ?? "", carve.path, ...shown];
}

export function Carves() {
  const carves = usePages(["carves"], { limit: 50 }, 5000, searchOf(wordsOf));
  return (
    <Screen
      title="Carves"
      actions={
        <a class="button primary" href="#/carves/new">
          New carve
        </a>
      }
    >
      <SearchBox label="Search by path, name, target, author or status" param="search" />
      <PagedTable
        pages={carves}
        columns={["Path", "Status", "Done", "By", "When"]}
        empty={
          <Empty title={carves.isFiltered ? "No carve matches" : "No carves yet"}>
            {carves.isFiltered ? (
              <SearchedNames />
            ) : (
              "A carve fetches a file from each node that you pick."
            )}
          </Empty>
        }
        row={(carve) => (
          <tr key={carve.id}>
            <td class="wide">
              <a href={`#/carves/${carve.id}`}>
                {carve.name && <strong>{printable(carve.name)} </strong>}
                <code>{printable(clipped(carve.path, 200))}</code>
              </a>
              <p class="hint">From {recordedTarget(carve)}</p>
            </td>
            <td class="tight">
              <CarveBadge carve={carve} />
            </td>
            <td class="tight">
              <div class="tally">
                <Bar shares={sharesOf(carve)} />
                {number(carve.done)} of {number(carve.expected)}
              </div>
            </td>
            <ByAndWhen sent={carve} />
          </tr>
        )}
      />
    </Screen>
  );
}
