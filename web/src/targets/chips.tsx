import type { ComponentChildren } from "preact";
import { useState } from "preact/hooks";
import { number } from "../lib/format";
import { containing, naturally, printable, toggled } from "../lib/text";
import type { Group } from "./fleet";

const MOST_CHIPS = 20;

/** A row of the picker, with its name at the side. */
export function Row({ label, children }: { label: string; children: ComponentChildren }) {
  return (
    <fieldset class="pick">
      <legend>{label}</legend>
      <div class="chips">{children}</div>
    </fieldset>
  );
}

interface ChipProps {
  name: string;
  count?: number;
  /** Why it needs a look. */
  mark?: string;
  isOn: boolean;
  onClick(): void;
}

export function Chip(props: ChipProps) {
  return (
    <button
      type="button"
      class={props.mark ? "chip marked" : "chip"}
      aria-pressed={props.isOn}
      onClick={props.onClick}
    >
      <span class="name">{printable(props.name)}</span>
      {props.count !== undefined && <span class="count"> {number(props.count)}</span>}
      {props.mark && <span class="count"> {props.mark}</span>}
    </button>
  );
}

interface Props {
  /** What a chip is, for the search box. */
  noun: string;
  groups: Group[];
  chosen: string[];
  onChange(chosen: string[]): void;
  nameOf?(name: string): string;
}

/** A chip for each of the largest groups, and a search for the rest. A chosen one always shows. */
export function Chips({ noun, groups, chosen, onChange, nameOf = (name) => name }: Props) {
  const [search, setSearch] = useState("");
  const matches = containing(search);
  const found = groups
    .filter(({ name }) => matches([nameOf(name)]))
    .sort((a, b) => b.nodes - a.nodes || naturally(a.name, b.name));
  const names = new Set([...found.slice(0, MOST_CHIPS).map(({ name }) => name), ...chosen]);
  return (
    <>
      {[...names]
        .sort((a, b) => naturally(nameOf(a), nameOf(b)))
        .map((name) => (
          <Chip
            key={name}
            name={nameOf(name)}
            count={groups.find((group) => group.name === name)?.nodes ?? 0}
            isOn={chosen.includes(name)}
            onClick={() => onChange(toggled(chosen, name))}
          />
        ))}
      {groups.length > MOST_CHIPS && (
        <input
          type="search"
          class="inline"
          aria-label={`Find a ${noun}`}
          placeholder={`Find among ${number(groups.length)} ${noun}s`}
          value={search}
          onInput={(event) => setSearch(event.currentTarget.value)}
        />
      )}
      {!names.size && (
        <span class="muted">{search ? `No ${noun} matches` : `No node has a ${noun}`}</span>
      )}
    </>
  );
}
