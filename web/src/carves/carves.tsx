import type { Carve } from "../api/types";
import { number } from "../lib/format";
import { useSearchedPages } from "../lib/pages";
import { clipped, printable } from "../lib/text";
import { authorOf, recordedTarget } from "../queries/status";
import { SearchBox } from "../ui/form";
import { PagedTable } from "../ui/paged-table";
import { Bar } from "../ui/progress";
import { Screen } from "../ui/screen";
import { Empty } from "../ui/states";
import { Time } from "../ui/time";
import { CarveBadge, sharesOf, statusOf } from "./status";

export function Carves() {
  const carves = useSearchedPages<Carve>(["carves"], { limit: 50 }, 5000, (carve) => [
    carve.id,
    carve.name ?? "",
    carve.path,
    statusOf(carve).words,
    authorOf(carve),
    recordedTarget(carve, Infinity),
  ]);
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
        {...carves}
        columns={["Path", "Status", "Done", "By", "When"]}
        empty={
          <Empty title={carves.keep ? "No carve matches" : "No carves yet"}>
            A carve fetches a file from each node that you pick.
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
            <td class="muted tight">
              <span class="name">{authorOf(carve)}</span>
            </td>
            <td class="muted tight">
              <Time at={carve.created_at} />
            </td>
          </tr>
        )}
      />
    </Screen>
  );
}
