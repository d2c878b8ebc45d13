import { counted } from "../lib/format";
import { clipped, printable, printableLines } from "../lib/text";

const MOST_FACTS = 2000;
const MOST_CHARACTERS = 50_000;

/** Names with their values, from anywhere. A fact whose value is null is left out. */
export function Facts({ facts }: { facts: [string, string | null][] }) {
  return (
    <dl class="facts">
      {facts.slice(0, MOST_FACTS).map(
        ([name, value], place) =>
          value !== null && (
            <div key={place}>
              <dt>{printable(clipped(name, 200))}</dt>
              <dd>{printableLines(clipped(value, MOST_CHARACTERS))}</dd>
            </div>
          ),
      )}
      {facts.length > MOST_FACTS && <div>and {counted(facts.length - MOST_FACTS, "other")}</div>}
    </dl>
  );
}
