// A target, in words.

import type { NodeNames, Targets } from "../api/types";
import { counted, duration } from "../lib/format";
import { clipped, printable } from "../lib/text";

const PLATFORMS = new Map([
  ["linux", "Linux"],
  ["darwin", "macOS"],
  ["windows", "Windows"],
  ["freebsd", "FreeBSD"],
  ["", "Unknown"],
]);

export function platformName(platform: string): string {
  return PLATFORMS.get(platform) ?? platform;
}

/** The node that a host such as `id:17` stands for. */
export function idIn(host: string): string | undefined {
  return /^\s*id:\s*(-?\d+)\s*$/i.exec(host)?.[1];
}

/** With its id, since another machine may have its name. */
export function nodeWords(id: string, names: NodeNames = {}): string {
  const name = names[id]?.trim();
  return name ? `${clipped(name, 64)} (id ${id})` : `node ${id}`;
}

/** As in "nodes on Linux, tagged web or database". Each list gives its first `most` values. */
export function targetWords(target: Targets, names: NodeNames = {}, most = 3): string {
  const list = (values: string[], joiner: string, nameOf = (value: string) => value) => {
    const words = values.slice(0, most).map((value) => printable(clipped(nameOf(value), 100)));
    if (values.length > most) words.push(counted(values.length - most, "other"));
    const last = words.pop();
    return words.length ? `${words.join(", ")} ${joiner} ${last}` : last;
  };
  const hostName = (host: string) => {
    const id = idIn(host);
    return id ? nodeWords(id, names) : host;
  };
  const { host_list, platform_list, tag_list, all_tags, not_tags, seen_within } = target;
  const limits = [
    platform_list && `on ${list(platform_list, "or", platformName)}`,
    tag_list && `tagged ${list(tag_list, "or")}`,
    all_tags && `tagged ${list(all_tags, "and")}`,
    not_tags && `not tagged ${list(not_tags, "or")}`,
    seen_within && `seen within ${duration(seen_within)}`,
  ].filter(Boolean);
  if (!host_list) return `${target.all ? "all nodes" : "nodes"} ${limits.join(", ")}`.trim();
  const hosts = list(host_list, "and", hostName) ?? "no host";
  return limits.length ? `${hosts}, if ${limits.join(", ")}` : hosts;
}
