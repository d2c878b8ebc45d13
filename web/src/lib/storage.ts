// The browser's storage. It may be full or turned off, and then nothing outlasts the page.

export type Scope = "tab" | "browser";

/** One proxy may serve several servers, each under a path of its own. */
export const PREFIX = `qdispatch:${location.pathname}:`;

function using<T>(scope: Scope, use: (store: Storage) => T): T | undefined {
  try {
    return use(scope === "tab" ? sessionStorage : localStorage);
  } catch {
    return undefined;
  }
}

export function read<T>(scope: Scope, name: string): T | undefined {
  return using(scope, (store) => JSON.parse(store.getItem(PREFIX + name) ?? "null") ?? undefined);
}

export function write(scope: Scope, name: string, value: unknown) {
  using(scope, (store) => {
    if (value === undefined) store.removeItem(PREFIX + name);
    else store.setItem(PREFIX + name, JSON.stringify(value));
  });
}

export function clear(scope: Scope) {
  using(scope, (store) => {
    for (const key of Object.keys(store)) if (key.startsWith(PREFIX)) store.removeItem(key);
  });
}
