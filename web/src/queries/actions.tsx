import { useState } from "preact/hooks";
import { identity, may } from "../access/session";
import { ApiError, api, send } from "../api/client";
import { create, opener } from "../api/create";
import type { Query } from "../api/types";
import { counted } from "../lib/format";
import { Confirm, DangerButton } from "../ui/dialog";
import { editAsNew } from "./draft";
import { isCarve, unanswered } from "./status";

export function QueryActions({ query, onChange }: { query: Query; onChange(): void }) {
  const [isRerunning, setIsRerunning] = useState(false);
  if (isCarve(query)) {
    return may("admin") ? (
      <a class="button" href={`#/carves/${query.id}`}>
        Open the carve
      </a>
    ) : null;
  }
  return (
    <>
      {query.status === "running" && <Cancel id={query.id} onChange={onChange} />}
      <button type="button" onClick={() => editAsNew(query)}>
        Edit as new
      </button>
      <button type="button" onClick={() => setIsRerunning(true)}>
        Run again
      </button>
      {isRerunning && <Rerun query={query} onClose={() => setIsRerunning(false)} />}
    </>
  );
}

function Cancel({ id, onChange }: { id: string; onChange(): void }) {
  return (
    <DangerButton
      label="Cancel"
      title="Cancel this query?"
      verb="Cancel the query"
      act={() => send("POST", api(["queries", id, "cancel"])).then(onChange)}
    >
      <p>The nodes that have not answered are no longer asked. What has come is kept.</p>
      {identity.value?.tag_list && (
        <p>You can cancel it only if it asks no node outside your team.</p>
      )}
    </DangerButton>
  );
}

function Rerun({ query, onClose }: { query: Query; onClose(): void }) {
  const [chosen, setChosen] = useState("");
  /** The server's count for what is chosen, once it has differed: only it knows who was removed. */
  const [recount, setRecount] = useState<number | null>(null);
  const [failed, silent] = [query.failed, unanswered(query)];
  const options: [string, number, string][] = [
    ["", query.expected, "that it was sent to"],
    ["failed", failed, "that failed"],
    ["unanswered", silent, "with no answer"],
    ["failed unanswered", failed + silent, "with a failure or no answer"],
  ];
  const isOffered = (on: string, count: number) =>
    on.includes(" ") ? failed > 0 && silent > 0 : count > 0;
  const rerun = () => {
    const body = {
      on: chosen ? chosen.split(" ") : undefined,
      expect_nodes: recount ?? options.find(([on]) => on === chosen)?.[1],
      created_by: identity.value?.name,
    };
    return create(api(["queries", query.id, "rerun"]), body).then(opener("query"), (error) => {
      if (error instanceof ApiError && error.nodes) setRecount(error.nodes);
      throw error;
    });
  };
  return (
    <Confirm
      title="Run this query again?"
      verb={recount ? `Run on ${counted(recount, "node")}` : "Run"}
      act={rerun}
      onClose={onClose}
    >
      {options.map(
        ([on, count, words]) =>
          (isOffered(on, count) || on === chosen) && (
            <label key={on} class="check">
              <input
                type="radio"
                name="on"
                checked={on === chosen}
                onChange={() => {
                  setChosen(on);
                  setRecount(null);
                }}
              />
              On the {counted(count, "node")} {words}
            </label>
          ),
      )}
      <p class="hint">
        It becomes a new query. This one and its results stay. A removed node cannot be asked.
      </p>
    </Confirm>
  );
}
