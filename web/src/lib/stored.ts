// A person's values that outlive a reload.

import { type Signal, signal } from "@preact/signals";
import { read, type Scope, write } from "./storage";

/** The name of the token that is signed in. Each name has values of its own. */
export const owner = signal<string | null>(null);

/**
 * With "browser", it also outlives the tab: each tab has a value of its own, and a new tab starts
 * with the last that was set.
 */
export function stored<T>(name: string, initial: T, scope: Scope): Signal<T> {
  const scopes: Scope[] = scope === "tab" ? ["tab"] : ["tab", "browser"];
  const value = signal(initial);
  let key: string | null = null;
  let saved = initial;
  owner.subscribe((owner) => {
    key = owner && `${owner}:${name}`;
    saved = scopes.map((scope) => (key ? read<T>(scope, key) : null)).find(Boolean) ?? initial;
    value.value = saved;
  });
  value.subscribe((now) => {
    if (!key || now === saved) return;
    saved = now;
    for (const scope of scopes) write(scope, key, now === initial ? undefined : now);
  });
  return value;
}
