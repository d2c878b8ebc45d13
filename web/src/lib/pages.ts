// Lists that the server gives a page at a time.

import { useState } from "preact/hooks";
import { api, get, type Params } from "../api/client";
import type { List } from "../api/types";
import { type Loaded, useLoad } from "./load";
import { recall, remember } from "./place";
import { param } from "./router";
import { containing } from "./text";

/** The server's own. */
const USUAL_LIMIT = 100;
const GREATEST_LIMIT = 1000;

/** The start of a list, or of what a filter keeps of it. */
export interface Listing<T> extends Omit<List<T>, "next"> {
  isWhole: boolean;
  /** How many items were read, kept or not. */
  read: number;
}

/** One that the server lacks. */
export interface Filter<T> {
  /** What tells it from another. */
  key: string;
  keep(item: T): boolean;
}

export interface Pages<T> extends Loaded<Listing<T>> {
  isFiltered: boolean;
  /** Whether `value` is only what has been found so far. */
  isSearching: boolean;
  more(): void;
}

interface Reading<T> {
  signal?: AbortSignal;
  most?: number;
  keep?(item: T): boolean;
  onProgress?(soFar: Listing<T>): void;
}

/** Reads on until it has `most` items or the list ends, so that none found means there is none. */
export async function readList<T>(
  path: string[],
  params: Params,
  { signal, most = Infinity, keep = () => true, onProgress }: Reading<T>,
): Promise<Listing<T>> {
  const items: T[] = [];
  let read = 0;
  let after: string | null = null;
  for (;;) {
    const page: List<T> = await get(api(path, { limit: GREATEST_LIMIT, ...params, after }), signal);
    items.push(...page.items.filter(keep));
    read += page.items.length;
    after = page.next;
    const isWhole = after === null && items.length <= most;
    const listing = { items: items.slice(0, most), unmatched: page.unmatched, isWhole, read };
    if (after === null || items.length >= most) return listing;
    onProgress?.(listing);
  }
}

/** It has `params.limit` items at first, and as many more each time that it is asked to. */
export function usePages<T>(
  path: string[],
  params: Params,
  every: number | null,
  filter?: Filter<T>,
): Pages<T> {
  const name = `${api(path, params)} ${filter?.key ?? ""}`;
  const [, redraw] = useState(0);
  const [progress, setProgress] = useState<{ name: string; soFar: Listing<T> } | null>(null);
  const step = Number(params.limit ?? USUAL_LIMIT);
  const most = recall(name) ?? step;
  const limit = filter ? GREATEST_LIMIT : Math.min(most, GREATEST_LIMIT);
  const loaded = useLoad(
    `${most} ${every} ${name}`,
    (signal) => {
      const onProgress = (soFar: Listing<T>) => setProgress({ name, soFar });
      const reading = { signal, most, keep: filter?.keep, onProgress };
      return readList(path, { ...params, limit }, reading).finally(() => setProgress(null));
    },
    // The more there is to read, the less often it is read again.
    ({ read }) => every && every * Math.max(1, read / (filter ? limit : step)),
  );
  const more = () => {
    remember(name, most + step);
    redraw((times) => times + 1);
  };
  // After "more", the rows that are there stay, or the reader would lose their place.
  const soFar = loaded.isStale && most === step && progress?.name === name ? progress.soFar : null;
  const value = soFar ?? loaded.value;
  return { ...loaded, value, isFiltered: filter !== undefined, isSearching: soFar !== null, more };
}

/** The address's `search`, for the words that the screen has for each item. */
export function searchOf<T>(wordsOf: (item: T) => string[]): Filter<T> | undefined {
  const key = param("search").trim();
  const matches = containing(key);
  return key ? { key, keep: (item) => matches(wordsOf(item)) } : undefined;
}
