// The server's running totals over time, and the rates between them.

import { signal } from "@preact/signals";
import type { Stats } from "../api/types";
import type { Loaded } from "../lib/load";

export const SPAN_SECONDS = 300;
/** A rate is taken over about this long, since nodes check in by fits and starts. */
const WINDOW_SECONDS = 10;

/** The header reads them, so that the charts have a past when they are opened. */
export const samples = signal<Loaded<Stats[]> | null>(null);

/** Each instance has totals of its own, which start again with it. */
const byInstance = new Map<string, Stats[]>();
const MOST_INSTANCES = 16;

/** Gives the samples of this one's instance, oldest first. */
export function record(stats: Stats): Stats[] {
  const since = stats.uptime_seconds - SPAN_SECONDS;
  const kept = byInstance.get(stats.instance)?.filter((it) => it.uptime_seconds >= since) ?? [];
  kept.push(stats);
  byInstance.delete(stats.instance);
  byInstance.set(stats.instance, kept);
  for (const old of [...byInstance.keys()].slice(0, -MOST_INSTANCES)) byInstance.delete(old);
  return kept;
}

export interface Rates {
  /** Seconds since the instance started. */
  at: number;
  /** In percent. Null while no node checks in. */
  hitRate: number | null;
  checkIns: number;
  statements: number;
  lag: number | null;
}

/** Counts are for a minute. */
export function ratesOf(history: Stats[]): Rates[] {
  const total = ({ check_ins }: Stats) =>
    Object.values(check_ins).reduce<number>((sum, count) => sum + (count ?? 0), 0);
  return history.flatMap((now) => {
    const at = now.uptime_seconds;
    const then = history.findLast((it) => it.uptime_seconds <= at - WINDOW_SECONDS) ?? history[0];
    if (!then || at - then.uptime_seconds < 1) return [];
    const minutes = (at - then.uptime_seconds) / 60;
    const checkIns = total(now) - total(then);
    const hits = (now.check_ins.hit ?? 0) - (then.check_ins.hit ?? 0);
    return {
      at,
      hitRate: checkIns ? (100 * hits) / checkIns : null,
      checkIns: checkIns / minutes,
      statements: ((now.database_statements ?? 0) - (then.database_statements ?? 0)) / minutes,
      lag: now.repair_lag_seconds,
    };
  });
}
