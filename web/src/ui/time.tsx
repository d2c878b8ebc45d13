import { signal } from "@preact/signals";
import { exact, relative } from "../lib/format";

const TICK_MS = 15_000;
const now = signal(Date.now());
setInterval(() => {
  now.value = Date.now();
}, TICK_MS);

export function Time({ at }: { at: string }) {
  return (
    <time dateTime={at} title={exact(at)}>
      {relative(at, Math.max(now.value, Date.now()))}
    </time>
  );
}
