import type { Doubts, Unmatched } from "../api/types";
import { number, sentence } from "../lib/format";
import { clipped, printable } from "../lib/text";
import { Notice } from "../ui/notice";
import type { Host } from "./choice";
import { idIn } from "./words";

const MOST_NAMED = 10;
const NOUNS = {
  host_list: "host",
  tag_list: "tag",
  all_tags: "tag",
  not_tags: "tag",
  platform_list: "platform",
};

function described({ field, value, nearest }: Unmatched, hosts: Host[], isPast: boolean): string {
  const has = isPast ? "had" : "has";
  const when = isPast ? "when it was sent, " : "";
  const id = field === "host_list" && idIn(value);
  if (id) {
    const label = hosts.find((host) => host.value === value && host.label !== value)?.label;
    return label ? `“${label}” has been removed` : `${when}no enrolled node ${has} the id ${id}`;
  }
  const effect = field === "not_tags" ? `, so it ${isPast ? "left" : "leaves"} none out` : "";
  const hint = nearest ? `. The nearest ${isPast ? "was" : "is"} “${nearest}”` : "";
  return `${when}no node ${has} the ${NOUNS[field]} “${clipped(value, 256)}”${effect}${hint}`;
}

/** A rerun's warnings begin with the id of the query that it repeats. */
function Line({ words }: { words: string }) {
  const [, id, rest] = /^Query ([0-9a-f-]{36})( .*)/.exec(words) ?? [];
  if (!id) return <p>{words}</p>;
  return (
    <p>
      <a href={`#/queries/${id}`}>The earlier query</a>
      {rest}
    </p>
  );
}

interface Props {
  doubts?: Partial<Doubts>;
  hosts?: Host[];
  /** Whether they were recorded with a request, and may since have stopped being true. */
  isPast?: boolean;
}

/** Why a request may not do what was meant, if there is a reason. */
export function DoubtList({ doubts, hosts = [], isPast = false }: Props) {
  const { unmatched = [], warnings = [] } = doubts ?? {};
  const lines = [
    ...warnings,
    ...unmatched.slice(0, MOST_NAMED).map((it) => described(it, hosts, isPast)),
  ];
  if (unmatched.length > MOST_NAMED) {
    lines.push(
      `${number(unmatched.length - MOST_NAMED)} more values ${isPast ? "matched" : "match"} no node`,
    );
  }
  if (!lines.length) return null;
  return (
    <Notice tone="warn">
      {lines.map((line) => (
        <Line key={line} words={sentence(printable(line))} />
      ))}
    </Notice>
  );
}
