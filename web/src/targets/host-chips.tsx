import { useState } from "preact/hooks";
import { counted, number } from "../lib/format";
import { toggled } from "../lib/text";
import { Chip } from "./chips";
import type { Host } from "./choice";

const AT_FIRST = 12;
const MORE = 500;

interface Props {
  hosts: Host[];
  /** Those that need a look. They come first, so that none hides in a long list. */
  marked: Host[];
  /** Why they do, as in "unknown". */
  mark: string;
  onChange(hosts: Host[]): void;
}

/** Hosts that a click removes. */
export function HostChips({ hosts, marked, mark, onChange }: Props) {
  const [most, setMost] = useState(AT_FIRST);
  const isMarked = new Set(marked);
  const others = hosts.filter((host) => !isMarked.has(host));
  const link = (words: string, onClick: () => void) => (
    <button type="button" class="link" onClick={onClick}>
      {words}
    </button>
  );
  return (
    <>
      {[...marked, ...others].slice(0, most).map((host) => (
        <Chip
          key={host.value}
          name={host.label}
          mark={isMarked.has(host) ? mark : undefined}
          isOn
          onClick={() => onChange(toggled(hosts, host))}
        />
      ))}
      {hosts.length > most &&
        link(`Show ${number(Math.min(MORE, hosts.length - most))} more`, () =>
          setMost(most + MORE),
        )}
      {marked.length > 1 &&
        link(`Clear the ${number(marked.length)} ${mark}`, () => onChange(others))}
      {hosts.length > AT_FIRST &&
        link(`Clear all ${counted(hosts.length, "host")}`, () => onChange([]))}
    </>
  );
}
