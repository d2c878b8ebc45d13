// Health, in plain words.

import type { Stats } from "../api/types";
import { counted, number } from "../lib/format";

export interface Finding {
  part: string;
  isWell: boolean;
  words: string;
}

export function findingsOf({ health, cache }: Stats): Finding[] {
  const parts: [string, string | undefined, string, string][] = [
    [
      "Database",
      health.database,
      "It is answering.",
      "It is failing. New queries and results may be refused; agents keep their results and send them again.",
    ],
    [
      "Cache",
      health.cache,
      {
        moka: "It is in this server's memory, and is answering.",
        redis: "Redis is answering.",
        none: "There is none, so every check-in reads the database.",
      }[cache],
      `${cache === "redis" ? "Redis is not answering" : "It is failing"}. Queries still arrive, but another instance's can take a few seconds.`,
    ],
    [
      "Repair",
      health.repair,
      "It is on time.",
      "It is behind. Until it catches up the cache is not trusted, and every check-in reads the database.",
    ],
    [
      "Delivery",
      health.markers,
      "Repair has not been found to miss a query.",
      "Repair was lately found to miss a query, so every check-in reads the database. The server's log says more.",
    ],
    [
      "Agents' config",
      health.config,
      "It is being served.",
      `It does not reach every agent: ${health.config_fault ?? "see the server's log"}`,
    ],
    [
      "Agents' logs",
      health.logs,
      "They are being written.",
      "They cannot be written. Agents keep their lines and send them again.",
    ],
    [
      "Load",
      health.load,
      "",
      `Requests are being turned away: ${health.load_fault ?? "see the server's log"}`,
    ],
  ];
  return parts.flatMap(([part, state, well, unwell]) =>
    state ? { part, isWell: state === "ok", words: state === "ok" ? well : unwell } : [],
  );
}

/** What the cache has saved since the instance started, or why it cannot say. */
export function savingOf({ serves_agents, cache, check_ins }: Stats): string {
  if (!serves_agents) {
    return "This instance serves no agents, so it cannot tell what the cache saves. The metrics of one that does can.";
  }
  if (check_ins.hit === null)
    return "The figures tell of the whole fleet, so a team's token does not get them.";
  if (cache === "none") return "This instance has no cache, so it saves nothing.";
  const saved = check_ins.hit + check_ins.fallback;
  const all = saved + check_ins.miss + check_ins.bypass;
  if (all === 0) return "No node has checked in on this instance yet, so nothing has been saved.";
  // Rounded down, or nearly all would read as all.
  const percent = Math.floor((1000 * saved) / all) / 10;
  return `${counted(saved, "database read")} saved since this instance started: ${number(percent)}% of ${counted(all, "check-in")}.`;
}
