// Lists that the server gives a page at a time.

import { useState } from "preact/hooks";
import { api, get, type Params } from "../api/client";
import type { List } from "../api/types";
import { type Loaded, useLoad } from "./load";
import { recall, remember } from "./place";
import { param } from "./router";
import { containing } from "./text";

const SEARCHED_PAGES = 5;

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

/** It reads `step` pages at first, and as many more each time that it is asked to. */
export function usePages<T>(
  path: string[],
  params: Params,
  every: number | null,
  step = 1,
): Pages<T> {
  const url = api(path, params);
  const [, redraw] = useState(0);
  const count = recall(url) ?? step;
  const loaded = useLoad(
    `${count} ${every} ${url}`,
    (signal) => readPages<T>(path, params, count, signal),
    () => every && every * count,
  );
  const more = () => {
    remember(url, count + step);
    redraw((times) => times + 1);
  };
  return { ...loaded, more };
}

/** A list that the address's `search` filters, by the words that the screen has for each item. */
export function useSearchedPages<T>(
  path: string[],
  params: Params,
  every: number | null,
  wordsOf: (item: T) => string[],
): { pages: Pages<T>; keep?(item: T): boolean } {
  const search = param("search").trim();
  const matches = containing(search);
  const pages = usePages<T>(
    path,
    search ? { ...params, limit: 1000 } : params,
    every,
    search ? SEARCHED_PAGES : 1,
  );
  return { pages, keep: search ? (item) => matches(wordsOf(item)) : undefined };
}
