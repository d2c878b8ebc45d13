import { useMemo } from "preact/hooks";
import type { Query } from "../api/types";
import { useLoad } from "../lib/load";
import { readAnswers } from "./reading";
import { Table } from "./table";

/** How long to read before showing what has come. */
const BATCH_MS = 400;

/** Follows a query's results, reading each once. */
export function useAnswers({ id, status }: Query) {
  const table = useMemo(() => new Table(), [id]);
  // The status is in the key, so the last read starts after the query is known to have ended.
  return useLoad(
    `${id} ${status}`,
    async (signal) => {
      const deadline = performance.now() + (table.answers ? BATCH_MS : 0);
      for (;;) {
        const { answers, hasMore } = await readAnswers(id, table.cursor, signal);
        signal.throwIfAborted();
        for (const answer of answers) table.add(answer);
        if (!hasMore || table.isFull || performance.now() > deadline)
          return { table: { ...table }, hasMore };
      }
    },
    ({ hasMore }) => {
      if (table.isFull) return null;
      if (hasMore) return 0;
      return status === "running" ? 1000 : null;
    },
  );
}
