// The fleet's platforms and tags, each with its count of nodes.

import { type Loaded, useLoad } from "../lib/load";
import { readList } from "../lib/pages";

export interface Group {
  name: string;
  nodes: number;
}

export interface Fleet {
  size: number;
  platforms: Group[];
  tags: Group[];
}

export async function readPlatforms(signal?: AbortSignal) {
  const { items } = await readList<{ platform: string; nodes: number }>(
    ["platforms"],
    {},
    { signal },
  );
  return {
    size: items.reduce((sum, { nodes }) => sum + nodes, 0),
    // A node that named no platform counts, but cannot be picked by it.
    platforms: items.flatMap(({ platform, nodes }) => (platform ? { name: platform, nodes } : [])),
  };
}

async function readTags(signal: AbortSignal): Promise<Group[]> {
  const list = await readList<{ tag: string; nodes: number }>(["tags"], {}, { signal });
  return list.items.map(({ tag, nodes }) => ({ name: tag, nodes }));
}

export function useFleet(): Loaded<Fleet> {
  return useLoad(
    "fleet",
    async (signal) => {
      const [platforms, tags] = await Promise.all([readPlatforms(signal), readTags(signal)]);
      return { ...platforms, tags };
    },
    (fleet) => (fleet.size ? 30_000 : 2000),
  );
}
