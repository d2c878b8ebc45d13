import { useLayoutEffect } from "preact/hooks";
import { api, get } from "../api/client";
import type { Stats } from "../api/types";
import { useLoad } from "../lib/load";
import { route } from "../lib/router";
import { causeOf, printable } from "../lib/text";
import { Notice } from "../ui/notice";
import { record, samples } from "./samples";
import { findingsOf } from "./words";

/** With the time between readings, this is how long a frozen server can pass for a healthy one. */
const PATIENCE_MS = 5000;

async function readStats(signal: AbortSignal): Promise<Stats[]> {
  const late = AbortSignal.timeout(PATIENCE_MS);
  return record(await get<Stats>(api(["stats"]), AbortSignal.any([signal, late])));
}

/** The server's health in a word, on every screen. */
export function Pulse() {
  const loaded = useLoad("stats", readStats, () => 2500);
  useLayoutEffect(() => {
    samples.value = loaded;
    return () => {
      samples.value = null;
    };
  }, [loaded.value, loaded.error]);

  const status = loaded.value?.at(-1)?.health.status;
  if (!status && !loaded.error) return null;
  const known = status === "ok" ? ["good", "Healthy"] : ["warn", "Degraded"];
  const [tone, word] = loaded.error ? ["bad", "No contact"] : known;
  return (
    <a class={`pulse ${tone}`} href="#/health" aria-live="polite">
      {word}
    </a>
  );
}

/** What is wrong, on every screen but the one that says more. */
export function Trouble() {
  const loaded = samples.value;
  if (!loaded || route.value.path === "/health") return null;
  if (loaded.error) {
    return <Notice tone="bad">{causeOf(loaded.error)} This screen may be out of date.</Notice>;
  }
  const stats = loaded.value?.at(-1);
  const unwell = stats ? findingsOf(stats).filter(({ isWell }) => !isWell) : [];
  if (!unwell.length) return null;
  return (
    <Notice tone="warn">
      {unwell.map(({ part, words }) => (
        <p key={part}>
          <strong>{part}:</strong> {printable(words)}
        </p>
      ))}
    </Notice>
  );
}
