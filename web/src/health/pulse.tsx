import { useLayoutEffect } from "preact/hooks";
import { api, get } from "../api/client";
import type { Stats } from "../api/types";
import { useLoad } from "../lib/load";
import { route } from "../lib/router";
import { record, samples } from "./samples";

/** The server's health in a word, on every screen. */
export function Pulse() {
  const every = route.value.path === "/health" ? 2000 : 5000;
  const loaded = useLoad(
    `stats ${every}`,
    async (signal) => record(await get<Stats>(api(["stats"]), signal)),
    () => every,
  );
  useLayoutEffect(() => {
    samples.value = loaded;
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
