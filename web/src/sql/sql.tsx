import { classHighlighter, highlightCode } from "@lezer/highlight";
import type { ComponentChild } from "preact";
import { useMemo } from "preact/hooks";
import { printableLines } from "../lib/text";
import { language } from "./language";

/** Longer SQL is shown plain. */
const MOST_HIGHLIGHTED = 20_000;

/** SQL to read, highlighted. */
export function Sql({ sql }: { sql: string }) {
  return useMemo(() => <code class="sql">{highlighted(printableLines(sql))}</code>, [sql]);
}

function highlighted(sql: string): ComponentChild {
  if (sql.length > MOST_HIGHLIGHTED) return sql;
  const parts: ComponentChild[] = [];
  highlightCode(
    sql,
    language.parser.parse(sql),
    classHighlighter,
    (text, classes) => parts.push(classes ? <span class={classes}>{text}</span> : text),
    () => parts.push("\n"),
  );
  return parts;
}
