import { may } from "../access/session";
import { carveHosts } from "../carves/draft";
import { number } from "../lib/format";
import { stored } from "../lib/stored";
import { queryHosts } from "../queries/draft";
import type { Host } from "../targets/choice";
import { HostChips } from "../targets/host-chips";
import { aimAtHosts } from "../targets/matching";
import { TagForm } from "./tag-form";

/** It outlasts a search, so that nodes can be gathered from several, and a visit to one of them. */
export const selected = stored<Host[]>("selected", [], "tab");

/** The nodes that are ticked, and what can be done with them. */
export function Selection({ listed, onChange }: { listed: Host[]; onChange(): void }) {
  const hosts = selected.value;
  const inList = new Set(listed.map(({ value }) => value));
  const hidden = hosts.filter(({ value }) => !inList.has(value));
  const select = (hosts: Host[]) => {
    selected.value = hosts;
  };
  return (
    <section class="card stack selection" aria-label="Selected nodes">
      <div class="chips">
        <strong>
          {number(hosts.length)} selected
          {hidden.length > 0 && `, ${number(hidden.length)} not in this list`}
        </strong>
        <button type="button" class="link" onClick={() => select([])}>
          Clear
        </button>
        <HostChips hosts={hosts} marked={hidden} mark="not listed" onChange={select} />
      </div>
      <div class="line">
        {may("admin") && (
          <TagForm canRemove skipsUnknown aim={() => aimAtHosts(hosts)} onChange={onChange} />
        )}
        {may("admin") && (
          <button type="button" onClick={() => carveHosts(hosts)}>
            Carve from these
          </button>
        )}
        <button type="button" class="primary" onClick={() => queryHosts(hosts)}>
          Query these
        </button>
      </div>
    </section>
  );
}
