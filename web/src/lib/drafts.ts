// Forms that a button elsewhere can fill in, with no loss of what they held.

import type { Signal } from "@preact/signals";
import { stored } from "./stored";

type Fields<D> = { [Name in keyof D]: Signal<D[Name]> };

function isSame(a: unknown, b: unknown): boolean {
  return JSON.stringify(a) === JSON.stringify(b);
}

export class Drafts<D extends object> {
  /** Unsent drafts that something else took the place of, the latest first. */
  readonly setAside: Signal<D[]>;
  /** What can be had again, because it was sent or was not the user's own work. */
  private readonly expendable: Signal<Partial<D>>;

  constructor(
    name: string,
    private readonly fields: Fields<D>,
    /** For each field, whether it holds anything that would be missed. */
    private readonly filled: (draft: D) => { [Name in keyof D]?: unknown },
  ) {
    this.setAside = stored<D[]>(`${name}-set-aside`, [], "browser");
    this.expendable = stored<Partial<D>>(`${name}-expendable`, {}, "browser");
  }

  current(): D {
    return Object.fromEntries(this.names().map((name) => [name, this.fields[name].value])) as D;
  }

  markExpendable(part: Partial<D>) {
    this.expendable.value = { ...this.expendable.value, ...part };
  }

  /** Sets the draft aside first, if some of it would be lost. */
  replace(part: Partial<D>) {
    const now = this.current();
    const next = { ...now, ...part };
    const isKept = (name: keyof D) =>
      isSame(now[name], next[name]) || isSame(now[name], this.expendable.value[name]);
    if (this.names().some((name) => this.filled(now)[name] && !isKept(name))) {
      this.setAside.value = [now, ...this.setAside.value.filter((it) => !isSame(it, now))];
    }
    for (const name of this.names()) this.fields[name].value = next[name];
  }

  discard(draft: D) {
    this.setAside.value = this.setAside.value.filter((other) => other !== draft);
  }

  restore(draft: D) {
    this.discard(draft);
    this.replace(draft);
  }

  private names() {
    return Object.keys(this.fields) as (keyof D)[];
  }
}
