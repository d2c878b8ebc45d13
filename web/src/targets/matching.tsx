// How many nodes a target matches, before anything is sent to them.

import { useLayoutEffect, useRef } from "preact/hooks";
import { api, send } from "../api/client";
import type { CheckedTargets, Node, Targets } from "../api/types";
import { counted } from "../lib/format";
import { type Loaded, useLoad } from "../lib/load";
import { causeOf, nameOf } from "../lib/text";
import { type Choice, type Host, targetsOf } from "./choice";
import type { Fleet } from "./fleet";

/** A target, and what the user took it to mean. */
export interface Aim {
  targets: Targets;
  hosts: Host[];
  /** Null if the screen had yet to say. */
  shown: { count: number; nodes?: Node[] } | null;
}

export interface Matches extends Loaded<CheckedTargets | null> {
  /** It throws if nothing is picked. */
  aimAt(choice: Choice): Aim;
}

export function checkTargets(body: Targets, signal?: AbortSignal): Promise<CheckedTargets> {
  return send("POST", api(["targets"]), { body, signal });
}

export function useMatching(choice: Choice, fleet: Loaded<Fleet>): Matches {
  const targets = targetsOf(choice);
  const key = JSON.stringify(targets);
  const loaded = useLoad(
    key,
    async (signal) => targets && checkTargets(targets, signal),
    () => 30_000,
  );
  // The first count, since a later one can come while the user's eyes are on the SQL.
  const first = useRef<{ key: string; checked?: CheckedTargets | null }>({ key });
  if (first.current.key !== key) first.current = { key };
  if (!loaded.isStale) first.current.checked ??= loaded.value;
  // The chips have counts too, which must not disagree with this one.
  useLayoutEffect(() => {
    if (loaded.value) fleet.reload();
  }, [loaded.value?.count]);

  const aimAt = (now: Choice) => {
    const targets = targetsOf(now);
    if (!targets) throw new Error("pick the nodes first");
    const checked = first.current.key === JSON.stringify(targets) ? first.current.checked : null;
    return { targets, hosts: now.hosts, shown: checked ?? shownOnChips(now, fleet.value) };
  };
  return { ...loaded, aimAt };
}

/** Some nodes that were picked one by one. */
export function aimAtHosts(hosts: Host[]): Aim {
  const targets = { host_list: hosts.map(({ value }) => value) };
  return { targets, hosts, shown: { count: hosts.length } };
}

/** The count that the chips alone make plain: that of one group, or of some hosts. */
function shownOnChips(choice: Choice, fleet?: Fleet): Aim["shown"] {
  const { platforms, tags, hosts, notTags, seenWithin } = choice;
  const counts = [
    ...platforms.map((name) => fleet?.platforms.find((it) => it.name === name)?.nodes),
    ...tags.map((name) => fleet?.tags.find((it) => it.name === name)?.nodes),
    ...(hosts.length ? [hosts.length] : []),
  ];
  const [count, ...others] = counts;
  return count === undefined || others.length || notTags.length || seenWithin ? null : { count };
}

export function firstNames({ count, nodes }: CheckedTargets, most: number): string {
  const names = nodes.slice(0, most).map((node) => nameOf(node, 40));
  return names.join(", ") + (count > names.length ? ", …" : "");
}

export function Matching({ matching }: { matching: Matches }) {
  const { value, error, isStale } = matching;
  const words = () => {
    if (error) return `The nodes cannot be counted. ${causeOf(error)}`;
    // An earlier choice's count would pass for this one's.
    if (isStale) return "Counting…";
    if (!value) return "Pick the nodes.";
    return (
      <>
        <strong>
          {counted(value.count, "node")} {value.count === 1 ? "matches" : "match"}
        </strong>{" "}
        {firstNames(value, 3)}
      </>
    );
  };
  return (
    <p class="matching" role="status">
      {words()}
    </p>
  );
}
