import type { Carve } from "../api/types";
import { number } from "../lib/format";
import { usePages } from "../lib/pages";
import { clipped, printable } from "../lib/text";
import { PagedTable } from "../ui/paged-table";
import { Bar } from "../ui/progress";
import { Screen } from "../ui/screen";
import { Empty } from "../ui/states";
import { Time } from "../ui/time";
import { CarveBadge, sharesOf } from "./standing";

export function Carves() {
  const carves = usePages<Carve>(["carves"], { limit: 50 }, 5000);
  return (
    <Screen
      title="Carves"
      actions={
        <a class="button primary" href="#/carves/new">
          New carve
        </a>
      }
    >
      <PagedTable
        pages={carves}
        columns={["Path", "Status", "Done", "When"]}
        empty={
          <Empty title="No carves yet">A carve fetches a file from each node that you pick.</Empty>
        }
        row={(carve) => (
          <tr key={carve.id}>
            <td class="wide">
              <a href={`#/carves/${carve.id}`}>
                <code>{printable(clipped(carve.path, 200))}</code>
              </a>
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
              <Time at={carve.created_at} />
            </td>
          </tr>
        )}
      />
    </Screen>
  );
}
