// Keeps text from other machines as text: on screen, in JSON and in a spreadsheet. The rules for
// files are those of the command line, in server/src/output/text.rs.

import { sentence } from "./format";

/** What can hide, or reorder what is around it. Words and emoji need U+200C and U+200D. */
const ACTIVE =
  /[\p{Cc}\p{Cs}\u061c\u200b\u200e\u200f\u2028-\u202e\u2060-\u206f\ufeff\ufff9-\ufffb\u{e0000}-\u{e007f}]/gu;
/**
 * A browser also draws nothing for these, as for the soft hyphen, so one name could pass for
 * another. Joiners and variation selectors have a use only after a character outside ASCII. And it
 * piles up accents without limit, over the lines above.
 */
const DECEPTIVE =
  /(?![\p{Join_C}\p{VS}])\p{DI}|(?<=^|\p{ASCII})[\p{Join_C}\p{VS}](?!\u20e3)|(?<=\p{M}{4})\p{M}/gu;
const NOT_PLAIN = /[^ -~]/;
const SHORT: Record<string, string> = { "\n": "\\n", "\r": "\\r", "\t": "\\t" };

function codePoint(character: string): string {
  return `\\u{${character.codePointAt(0)?.toString(16)}}`;
}

function spelled(character: string): string {
  return SHORT[character] ?? codePoint(character);
}

/** The text on one line, with each active or deceptive character spelled out. */
export function printable(text: string): string {
  return NOT_PLAIN.test(text) ? text.replace(ACTIVE, spelled).replace(DECEPTIVE, spelled) : text;
}

/** The same, but lines and tabs stay. */
export function printableLines(text: string): string {
  return text
    .replaceAll("\r\n", "\n")
    .replace(ACTIVE, (it) => ("\n\t".includes(it) ? it : spelled(it)))
    .replace(DECEPTIVE, spelled);
}

export function clipped(text: string, length: number): string {
  return text.length > length ? `${text.slice(0, length).replace(/\p{Cs}$/u, "")}…` : text;
}

/** Valid JSON, as the same value on one line and with no active character. */
export function jsonLine(json: string): string {
  const escaped = (unit: string) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`;
  return json.replace(/[\t\n\r]/g, "").replace(ACTIVE, (it) => it.split("").map(escaped).join(""));
}

export function isNumber(text: string): boolean {
  return /^[+-]?(\d+(\.\d+)?|\.\d+)(e[+-]?\d+)?$/i.test(text);
}

/**
 * The text of a CSV cell, before it is quoted. No two values give the same one. Tabs and line
 * breaks stay, any other active character is spelled out, and a `'` stands wherever a spreadsheet
 * would start a formula.
 */
export function spreadsheetCell(text: string): string {
  const spelledOut = (it: string, at: number, all: string) =>
    "\t\n".includes(it) || all.startsWith("\r\n", at) ? it : codePoint(it);
  const isFormula = (part: string) => /^[\s"']*[=+\-@＝＋－＠]/.test(part) && !isNumber(part);
  const safe = text.replace(/\\(?=u\{)/g, codePoint).replace(ACTIVE, spelledOut);
  // A spreadsheet that expects another delimiter than the comma takes no notice of our quotes.
  return safe.replace(/[^;\t\r\n]+/g, (part) => (isFormula(part) ? `'${part}` : part));
}

/** One record of CSV, quoted as RFC 4180 says. */
export function csvLine(cells: string[]): string {
  const quoted = (cell: string) => (/[",\n]/.test(cell) ? `"${cell.replaceAll('"', '""')}"` : cell);
  return `${cells.map((cell) => quoted(spreadsheetCell(cell))).join(",")}\n`;
}

export interface Named {
  hostname: string;
  host_identifier: string;
}

export function hostOf(node: Named): string {
  return node.hostname || node.host_identifier;
}

/** What to call a node on screen. It is never blank, or there would be nothing to click. */
export function nameOf(node: Named, length = 64): string {
  const name = [node.hostname, node.host_identifier].find((it) => /[^\s\u2800]/.test(it));
  return clipped(printable(name?.trim() ?? "(no name)"), length);
}

export function causeOf(error: unknown): string {
  return sentence(printable(clipped(error instanceof Error ? error.message : String(error), 2000)));
}

/** The words of a search. What stands in double quotes is one word. */
export function wordsIn(search: string): string[] {
  return [...search.matchAll(/"([^"]+)"(?!\S)|\S+/g)].map(([word, quoted]) => quoted ?? word);
}

/** A test for each word of a search being somewhere in some texts, in any letter case. */
export function containing(search: string): (texts: string[]) => boolean {
  const patterns = wordsIn(search).map(
    (word) => new RegExp(word.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"), "i"),
  );
  return (texts) => patterns.every((pattern) => texts.some((text) => pattern.test(text)));
}

/** An order for a few names, in which web-9 comes before web-10. */
export const naturally = new Intl.Collator("en", { numeric: true }).compare;

export function toggled<T>(values: T[], value: T): T[] {
  return values.includes(value) ? values.filter((it) => it !== value) : [...values, value];
}
