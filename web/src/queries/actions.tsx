import { useState } from "preact/hooks";
import { identity, may } from "../access/session";
import { api, send } from "../api/client";
import { create } from "../api/create";
import type { Query } from "../api/types";
import { counted } from "../lib/format";
import { Confirm } from "../ui/dialog";
import { editAsNew } from "./draft";
import { unanswered } from "./standing";

/** How the SQL of a carve begins. Only an admin can send it, or cancel it. */
const CARVING = "SELECT carve_guid, status FROM carves WHERE carve = 1 AND";

export function QueryActions({ query, onChange }: { query: Query; onChange(): void }) {
  const [isRerunning, setIsRerunning] = useState(false);
  if (query.query.startsWith(CARVING)) {
    return may("admin") ? (
      <a class="button" href={`#/carves/${query.id}`}>
        Open the carve
      </a>
    ) : null;
  }
  return (
    <>
      {query.status === "running" && <Cancel id={query.id} noun="query" onChange={onChange} />}
      <button type="button" onClick={() => editAsNew(query.query)}>
        Edit as new
      </button>
      <button type="button" onClick={() => setIsRerunning(true)}>
        Run again
      </button>
      {isRerunning && <Rerun query={query} onClose={() => setIsRerunning(false)} />}
    </>
  );
}

/** A carve is cancelled through its query, which has the same id. */
export function Cancel({ id, noun, onChange }: { id: string; noun: string; onChange(): void }) {
  const [isAsking, setIsAsking] = useState(false);
  return (
    <>
      <button type="button" class="danger" onClick={() => setIsAsking(true)}>
        Cancel
      </button>
      {isAsking && (
        <Confirm
          title={`Cancel this ${noun}?`}
          verb={`Cancel the ${noun}`}
          isDangerous
          act={() => send("POST", api(["queries", id, "cancel"])).then(onChange)}
          onClose={() => setIsAsking(false)}
        >
          <p>The nodes that have not answered are no longer asked. What has come is kept.</p>
        </Confirm>
      )}
    </>
  );
}

function Rerun({ query, onClose }: { query: Query; onClose(): void }) {
  const [chosen, setChosen] = useState("");
  const [failed, silent] = [query.failed, unanswered(query)];
  const options: [string, number, string][] = [
    ["", query.expected, "that it was sent to"],
    ["failed", failed, "that failed"],
    ["unanswered", silent, "with no answer"],
    ["failed unanswered", failed && silent && failed + silent, "with a failure or no answer"],
  ];
  const rerun = () => {
    const body = { on: chosen ? chosen.split(" ") : undefined, created_by: identity.value?.name };
    return create("queries", api(["queries", query.id, "rerun"]), body);
  };
  return (
    <Confirm title="Run this query again?" verb="Run" act={rerun} onClose={onClose}>
      {options.map(
        ([on, count, words]) =>
          (count > 0 || on === chosen) && (
            <label key={on} class="check">
              <input
                type="radio"
                name="on"
                checked={on === chosen}
                onChange={() => setChosen(on)}
              />
              On the {counted(count, "node")} {words}
            </label>
          ),
      )}
      <p class="hint">It becomes a new query. This one and its results stay.</p>
    </Confirm>
  );
}
