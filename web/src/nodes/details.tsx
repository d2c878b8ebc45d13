import { clipped, printable } from "../lib/text";
import { Facts } from "../ui/facts";

const MOST_CARDS = 12;

function isObject(value: unknown): value is Record<string, unknown> {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}

/** What a node said of itself, which may be any JSON: a card for each table. */
export function Details({ details }: { details: unknown }) {
  const entries: [string, unknown][] = isObject(details) ? Object.entries(details) : [];
  const cards: [string, [string, unknown][]][] = [];
  const rest: [string, unknown][] = [];
  for (const [name, value] of entries) {
    if (isObject(value) && cards.length < MOST_CARDS) cards.push([name, Object.entries(value)]);
    else rest.push([name, value]);
  }
  if (rest.length) cards.push(["Other details", rest]);
  const text = (value: unknown) => (typeof value === "string" ? value : JSON.stringify(value));
  return (
    <>
      {cards.map(([title, facts], place) => (
        <section key={place} class="card stack">
          <h2>{printable(clipped(title, 100))}</h2>
          <Facts facts={facts.map(([name, value]) => [name, text(value)])} />
        </section>
      ))}
    </>
  );
}
