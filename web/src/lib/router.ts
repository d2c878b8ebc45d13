// The address's fragment says what is on screen: #/queries/ID?tab=failed.

import { signal } from "@preact/signals";
import { randomKey } from "./random";

function current() {
  const [, path = "", search = ""] = location.hash.match(/^#\/?([^?]*?)\/?(?:\?(.*))?$/) ?? [];
  if (!history.state) history.replaceState(randomKey(), "");
  // `step` tells this step of the history from others with the same address.
  return { path: `/${path}`, params: new URLSearchParams(search), step: String(history.state) };
}

export const route = signal(current());

function refresh() {
  route.value = current();
}
addEventListener("hashchange", refresh);

export function navigate(address: string) {
  location.hash = address;
}

/** Changes the address with no step in the history. */
export function replace(address: string) {
  history.replaceState(history.state, "", `#${address}`);
  refresh();
}

export function param(name: string): string {
  return route.value.params.get(name) ?? "";
}

export function setParam(name: string, value: string | string[]) {
  const { path, params } = current();
  params.delete(name);
  for (const each of [value].flat()) if (each) params.append(name, each);
  replace(params.size ? `${path}?${params}` : path);
}
