// How far a query or a carve has come.

import { number } from "../lib/format";
import type { Tone } from "./badge";

export interface Share {
  name: string;
  label: string;
  count: number;
  tone: Tone;
}

export function Bar({ shares }: { shares: Share[] }) {
  const words = shares.map(({ count, label }) => `${number(count)} ${label}`).join(", ");
  return (
    <div class="bar" role="img" aria-label={words} title={words}>
      {shares.map(
        ({ name, count, tone }) =>
          count > 0 && <span key={name} class={tone} style={{ flexGrow: count }} />,
      )}
    </div>
  );
}

/** The bar, and under it each count as a button that shows who is counted. */
export function Progress(props: { shares: Share[]; chosen: string; onChoose(name: string): void }) {
  return (
    <div class="progress">
      <Bar shares={props.shares} />
      <div class="counts">
        {props.shares.map(({ name, label, count, tone }) => (
          <button
            key={name}
            type="button"
            class={count ? tone : "plain"}
            aria-pressed={name === props.chosen}
            onClick={() => props.onChoose(name)}
          >
            <strong>{number(count)}</strong> {label}
          </button>
        ))}
      </div>
    </div>
  );
}
