import type { ComponentChildren } from "preact";
import { duration, number } from "../lib/format";
import type { Rates } from "./samples";

export interface Series {
  label: string;
  unit: string;
  read(rates: Rates): number | null;
}

interface Props {
  title: string;
  rates: Rates[];
  series: Series[];
  /** The top of the chart, unless a value is higher. */
  least: number;
  children: ComponentChildren;
}

const SHORTEST_SPAN = 30;

/** The latest values in figures, over a line for each that starts from zero. */
export function Chart({ title, rates, series, least, children }: Props) {
  const last = rates.at(-1);
  const end = last?.at ?? 0;
  const span = Math.max(SHORTEST_SPAN, end - (rates[0]?.at ?? 0));
  const highest = Math.max(0, ...series.flatMap(({ read }) => rates.map((it) => read(it) ?? 0)));
  const top = highest > least ? roundedUp(highest) : least;

  // A gap in the values is a gap in the line.
  const path = ({ read }: Series) =>
    rates.reduce((path, point, place) => {
      const [value, before] = [read(point), rates[place - 1]];
      if (value === null) return path;
      const move = before && read(before) !== null ? "L" : "M";
      return `${path}${move}${100 - (100 * (end - point.at)) / span} ${100 - (100 * value) / top}h0`;
    }, "");

  return (
    <section class="card stack chart">
      <h2>{title}</h2>
      <div class="line figures">
        {series.map(({ label, unit, read }, place) => {
          const value = last ? read(last) : null;
          return (
            <p key={label} class={`series-${place}`}>
              <strong>
                {value === null
                  ? "–"
                  : `${number(value >= 100 ? Math.round(value) : value)}${unit}`}
              </strong>{" "}
              {label}
            </p>
          );
        })}
      </div>
      <div>
        <p class="axis">
          {number(top)}
          {series[0]?.unit}
        </p>
        <svg
          viewBox="0 0 100 100"
          preserveAspectRatio="none"
          role="img"
          aria-label={`${title}, over time`}
        >
          <path class="rule" d="M0 0H100M0 50H100M0 100H100" />
          {series.map((each, place) => (
            <path key={each.label} class={`series-${place}`} d={path(each)} />
          ))}
        </svg>
        <p class="axis">
          <span>{duration(span)} ago</span>
          <span>now</span>
        </p>
      </div>
      <p class="hint">{children}</p>
    </section>
  );
}

function roundedUp(value: number): number {
  const step = 10 ** Math.floor(Math.log10(value));
  return Math.ceil(value / step) * step;
}
