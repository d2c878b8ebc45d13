import { useState } from "preact/hooks";
import { DAY, HOUR } from "../lib/format";
import { Select } from "../ui/form";
import { Chip, Chips, Row } from "./chips";
import type { Choice } from "./choice";
import { type Fleet, platformName } from "./fleet";
import { Hosts } from "./hosts";

const SEEN = {
  0: "whenever it was last seen",
  [HOUR]: "only if seen in the last hour",
  [DAY]: "only if seen in the last day",
  [7 * DAY]: "only if seen in the last week",
};

interface Props {
  fleet: Fleet;
  choice: Choice;
  onChange(choice: Choice): void;
}

/** Picks nodes. A node must match each row in which something is picked. */
export function Picker({ fleet, choice, onChange }: Props) {
  const [wantsMore, setWantsMore] = useState(false);
  const change = (part: Partial<Choice>) => onChange({ ...choice, ...part });
  const narrow = (part: Partial<Choice>) => change({ ...part, all: false });
  const limit = (part: Partial<Choice>) => {
    setWantsMore(true);
    change(part);
  };
  return (
    <div class="picker">
      <Row label="Platforms">
        <Chip
          name="All nodes"
          count={fleet.size}
          isOn={choice.all}
          onClick={() => change({ all: !choice.all, platforms: [], tags: [], hosts: [] })}
        />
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
        <Hosts hosts={choice.hosts} onChange={(hosts) => narrow({ hosts })} />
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
              options={SEEN}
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
    </div>
  );
}
