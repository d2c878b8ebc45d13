// Reading from the server, and keeping what was read fresh.

import { useEffect, useRef, useState } from "preact/hooks";
import { isPassing } from "../api/client";

const RETRY_MS = 2000;

export interface Loaded<T> {
  /** With `error`, the last that could be read. */
  value?: T;
  error?: unknown;
  /** Whether `value` is still that of an earlier key. */
  isStale: boolean;
  reload(): void;
}

/**
 * Loads whenever `key` changes, again after a passing failure, and again after as many
 * milliseconds as `every` gives.
 */
export function useLoad<T>(
  key: string,
  load: (signal: AbortSignal) => Promise<T>,
  every?: (value: T) => number | null,
): Loaded<T> {
  const [state, setState] = useState<{ key?: string; value?: T; error?: unknown }>({});
  const [round, setRound] = useState(0);
  const latest = useRef({ load, every });
  latest.current = { load, every };

  useEffect(() => {
    const controller = new AbortController();
    const { signal } = controller;
    const { load, every } = latest.current;
    const step = async () => {
      try {
        const value = await load(signal);
        if (!signal.aborted) setState({ key, value });
        return every?.(value) ?? null;
      } catch (error) {
        if (signal.aborted) return null;
        setState((old) => ({ key, value: old.key === key ? old.value : undefined, error }));
        return isPassing(error) ? RETRY_MS : null;
      }
    };
    (async () => {
      while (!signal.aborted) {
        const wait = await step();
        if (wait === null) return;
        await pause(wait);
      }
    })();
    return () => controller.abort();
  }, [key, round]);

  const isStale = state.key !== key;
  const reload = () => setRound((round) => round + 1);
  return { value: state.value, error: isStale ? undefined : state.error, isStale, reload };
}

/** A tab that nobody is looking at asks the server for nothing. */
async function pause(milliseconds: number) {
  await new Promise((resolve) => setTimeout(resolve, milliseconds));
  if (document.hidden) {
    await new Promise((show) =>
      document.addEventListener("visibilitychange", show, { once: true }),
    );
  }
}
