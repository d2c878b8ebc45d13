// What the user has picked, and the target that it stands for.

import type { Node, NodeNames, Targets } from "../api/types";
import type { Drafts } from "../lib/drafts";
import { nameOf } from "../lib/text";
import { idIn, nodeWords } from "./words";

/** What goes into the target, and what its chip says. */
export interface Host {
  value: string;
  label: string;
}

/** By its id, since another machine may have its name, or take its identifier for one. */
export function pickedHost(node: Node): Host {
  return { value: `id:${node.id}`, label: nameOf(node) };
}

export interface Choice {
  all: boolean;
  platforms: string[];
  tags: string[];
  /** Whether a node needs every one of `tags`, and not just one. */
  needsEveryTag: boolean;
  notTags: string[];
  hosts: Host[];
  /** In seconds, or 0 for no limit. */
  seenWithin: number;
  /** What one click took the place of, for another to bring back. */
  before?: Pick<Choice, "platforms" | "tags" | "hosts">;
}

export const NOBODY: Choice = {
  all: false,
  platforms: [],
  tags: [],
  needsEveryTag: false,
  notTags: [],
  hosts: [],
  seenWithin: 0,
};

export function isEmpty(choice: Choice): boolean {
  return targetsOf(choice) === null && !choice.notTags.length && !choice.before?.hosts.length;
}

/** One node is quick to pick again, so only a longer list is set aside in its turn. */
export function aimDraftAt<D extends { choice: Choice }>(drafts: Drafts<D>, hosts: Host[]) {
  const part = { choice: { ...NOBODY, hosts } } as Partial<D>;
  drafts.replace(part);
  if (hosts.length === 1) drafts.markExpendable(part);
}

/** Null for a target that has both kinds of tags, which the picker cannot show. */
export function choiceOf(target: Targets, names?: NodeNames): Choice | null {
  const { platform_list = [], host_list = [], tag_list, all_tags } = target;
  if (tag_list && all_tags) return null;
  const tags = tag_list ?? all_tags ?? [];
  const hosts = host_list.map((value) => {
    const id = idIn(value);
    return { value, label: id ? nodeWords(id, names) : value };
  });
  return {
    all: !platform_list.length && !tags.length && !hosts.length,
    platforms: platform_list,
    tags,
    needsEveryTag: all_tags !== undefined,
    notTags: target.not_tags ?? [],
    hosts,
    seenWithin: target.seen_within ?? 0,
  };
}

/** Null until something is picked: leaving some nodes out never comes to mean all the others. */
export function targetsOf(choice: Choice): Targets | null {
  const { all, platforms, tags, hosts } = choice;
  if (!all && !platforms.length && !tags.length && !hosts.length) return null;
  const given = (values: string[]) => (values.length ? values : undefined);
  return {
    all: all || undefined,
    platform_list: given(platforms),
    [choice.needsEveryTag ? "all_tags" : "tag_list"]: given(tags),
    host_list: given(hosts.map(({ value }) => value)),
    not_tags: given(choice.notTags),
    seen_within: choice.seenWithin || undefined,
  };
}
