import { SQLDialect, SQLite } from "@codemirror/lang-sql";

/** Only the keywords of a SELECT. The others, such as `path` and `user`, are osquery's columns. */
const KEYWORDS = `
  all and as asc between by case cast collate cross desc distinct else end escape except exists
  filter from full glob group having in inner intersect is isnull join left like limit match
  natural not notnull offset on or order outer over partition recursive regexp right select then
  union using values when where window with`;

export const { language } = SQLDialect.define({
  ...SQLite.spec,
  keywords: KEYWORDS.trim().replace(/\s+/g, " "),
});
