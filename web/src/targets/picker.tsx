import { useState } from "preact/hooks";
import { counted, DAY, duration, HOUR } from "../lib/format";
import { Select } from "../ui/form";
import { Chip, Chips, Row } from "./chips";
import type { Choice, Host } from "./choice";
import { DoubtList } from "./doubts";
import type { Fleet } from "./fleet";
import { Hosts } from "./hosts";
import type { Matches } from "./matching";
import { platformName } from "./words";

const SEEN = {
  0: "whenever it was last seen",
  [HOUR]: "only if seen in the last hour",
  [DAY]: "only if seen in the last day",
  [7 * DAY]: "only if seen in the last week",
};

interface Props {
  fleet: Fleet;
  choice: Choice;
  matching: Matches;
  onChange(choice: Choice): void;
}

/** Picks nodes. A node must match each row in which something is picked. */
export function Picker({ fleet, choice, matching, onChange }: Props) {
  const unmatched = matching.value?.unmatched.filter(({ field }) => field === "host_list") ?? [];
  const values = new Set(unmatched.map(({ value }) => value));
  const unknown = choice.hosts.filter(({ value }) => values.has(value.toLowerCase()));
  const [wantsMore, setWantsMore] = useState(false);
  const change = (part: Partial<Choice>) => onChange({ ...choice, ...part });
  const narrow = (part: Partial<Choice>) => change({ ...part, all: false });
  const { platforms, tags, hosts, before } = choice;
  const cleared = before?.hosts ?? [];
  const picks = { platforms, tags, hosts: hosts.length ? hosts : cleared };
  const toggleAll = () => {
    if (choice.all) narrow({ ...before, before: undefined });
    else change({ all: true, platforms: [], tags: [], hosts: [], before: picks });
  };
  const changeHosts = (now: Host[]) => {
    const isCleared = !now.length && hosts.length > 1;
    narrow({ hosts: now, before: isCleared ? picks : undefined });
  };
  const limit = (part: Partial<Choice>) => {
    setWantsMore(true);
    change(part);
  };
  return (
    <div class="picker">
      <Row label="Platforms">
        <Chip name="All nodes" count={fleet.size} isOn={choice.all} onClick={toggleAll} />
        <Chips
          noun="platform"
          groups={fleet.platforms}
          nameOf={platformName}
          chosen={choice.platforms}
          onChange={(platforms) => narrow({ platforms })}
        />
      </Row>
      <Row label="Tags">
        <Chips
          noun="tag"
          groups={fleet.tags}
          chosen={choice.tags}
          onChange={(tags) => narrow({ tags })}
        />
        {choice.tags.length > 1 && (
          <Select
            label="How many of the tags a node needs"
            options={{ any: "any of these", every: "every one of these" }}
            value={choice.needsEveryTag ? "every" : "any"}
            onChange={(value) => change({ needsEveryTag: value === "every" })}
          />
        )}
      </Row>
      <Row label="Hosts">
        <Hosts hosts={hosts} unknown={unknown} onChange={changeHosts} />
        {cleared.length > 0 && (
          <button type="button" class="link" onClick={() => changeHosts(cleared)}>
            Bring back {counted(cleared.length, "host")}
          </button>
        )}
      </Row>
      {wantsMore || choice.notTags.length || choice.seenWithin ? (
        <>
          <Row label="Leave out">
            <Chips
              noun="tag"
              groups={fleet.tags}
              chosen={choice.notTags}
              onChange={(notTags) => limit({ notTags })}
            />
          </Row>
          <Row label="Ask a node">
            <Select
              label="Last seen"
              options={{
                [choice.seenWithin]: `only if seen within ${duration(choice.seenWithin)}`,
                ...SEEN,
              }}
              value={String(choice.seenWithin)}
              onChange={(value) => limit({ seenWithin: Number(value) })}
            />
          </Row>
        </>
      ) : (
        <button type="button" class="link more-rows" onClick={() => setWantsMore(true)}>
          Leave some nodes out…
        </button>
      )}
      <DoubtList doubts={matching.value ?? undefined} hosts={choice.hosts} />
    </div>
  );
}
