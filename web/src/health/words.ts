// Health, in plain words.

import type { Stats } from "../api/types";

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
      "It is failing. Queries still arrive, but another instance's can take a few seconds.",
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
  ];
  return parts.flatMap(([part, state, well, unwell]) =>
    state ? { part, isWell: state === "ok", words: state === "ok" ? well : unwell } : [],
  );
}
