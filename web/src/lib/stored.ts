// Values that outlive a reload.

import { type Signal, signal } from "@preact/signals";

const PREFIX = "qdispatch:";
const resets: (() => void)[] = [];

/**
 * With "browser", it also outlives the tab: each tab has a value of its own, and a new tab starts
 * with the last that was set.
 */
export function stored<T>(name: string, initial: T, scope: "tab" | "browser"): Signal<T> {
  const key = PREFIX + name;
  const stores = () => (scope === "tab" ? [sessionStorage] : [sessionStorage, localStorage]);
  const value = signal(initial);
  withStorage(() => {
    const saved = stores().flatMap((store) => store.getItem(key) ?? [])[0];
    if (saved) value.value = JSON.parse(saved);
  });
  let isFirst = true;
  value.subscribe((now) => {
    if (isFirst) return;
    withStorage(() => {
      for (const store of stores()) {
        if (now === initial) store.removeItem(key);
        else store.setItem(key, JSON.stringify(now));
      }
    });
  });
  isFirst = false;
  resets.push(() => {
    value.value = initial;
    withStorage(() => localStorage.removeItem(key));
  });
  return value;
}

export function forgetAll() {
  for (const reset of resets) reset();
}

/** Storage may be full or turned off. The value then lasts until the page is closed. */
function withStorage(use: () => void) {
  try {
    use();
  } catch {}
}
