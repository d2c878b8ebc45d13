// Lists that the server gives a page at a time.

import { useState } from "preact/hooks";
import { api, get, type Params } from "../api/client";
import type { List } from "../api/types";
import { type Loaded, useLoad } from "./load";

export interface Pages<T> extends Loaded<List<T>> {
  more(): void;
}

/** The first `count` pages, as one. */
export async function readPages<T>(
  path: string[],
  params: Params,
  count: number,
  signal?: AbortSignal,
): Promise<List<T>> {
  const list = await get<List<T>>(api(path, params), signal);
  for (let read = 1; read < count && list.next !== null; read++) {
    const page = await get<List<T>>(api(path, { ...params, after: list.next }), signal);
    list.items.push(...page.items);
    list.next = page.next;
  }
  return list;
}

export function usePages<T>(path: string[], params: Params, every: number | null): Pages<T> {
  const url = api(path, params);
  const [wanted, setWanted] = useState({ url, count: 1 });
  const count = wanted.url === url ? wanted.count : 1;
  const loaded = useLoad(
    `${count} ${every} ${url}`,
    (signal) => readPages<T>(path, params, count, signal),
    () => every && every * count,
  );
  return { ...loaded, more: () => setWanted({ url, count: count + 1 }) };
}
