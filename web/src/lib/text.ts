// Keeps text from other machines as text: on screen, in JSON and in a spreadsheet. The rules are
// those of the command line, in server/src/shared/output/text.rs.

/** What can hide, or reorder what is around it. Words and emoji need U+200C and U+200D. */
const ACTIVE =
  /[\p{Cc}\p{Cs}\u061c\u200b\u200e\u200f\u2028-\u202e\u2060-\u206f\ufeff\ufff9-\ufffb\u{e0000}-\u{e007f}]/gu;
const SHORT: Record<string, string> = { "\n": "\\n", "\r": "\\r", "\t": "\\t" };

function spelled(character: string): string {
  return SHORT[character] ?? `\\u{${character.codePointAt(0)?.toString(16)}}`;
}

/** The text on one line, with each active character spelled out. */
export function printable(text: string): string {
  return text.replace(ACTIVE, spelled);
}

/** The same, but lines and tabs stay. */
export function printableLines(text: string): string {
  return text
    .replaceAll("\r\n", "\n")
    .replace(ACTIVE, (it) => ("\n\t".includes(it) ? it : spelled(it)));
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

/** Printable text, with a `'` wherever a spreadsheet would start a formula. */
export function spreadsheetCell(text: string): string {
  const isFormula = (part: string) => /^[\s"]*[=+\-@＝＋－＠]/.test(part) && !isNumber(part);
  // Where the comma is the decimal mark, spreadsheets start a new cell at each semicolon.
  const parts = printable(text).split(";");
  return parts.map((part) => (isFormula(part) ? `'${part}` : part)).join(";");
}

export function hostOf(node: { hostname: string; host_identifier: string }): string {
  return node.hostname || node.host_identifier;
}

/** A test for the words anywhere in a text, in any letter case. */
export function containing(words: string): (text: string) => boolean {
  const pattern = new RegExp(words.trim().replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"), "i");
  return (text) => pattern.test(text);
}

/** The values in a list as people paste one. A value may have spaces in it. */
export function listed(text: string): string[] {
  return [...new Set(text.split(/[,\r\n\t]/).flatMap((value) => value.trim() || []))];
}

export function toggled<T>(values: T[], value: T): T[] {
  return values.includes(value) ? values.filter((it) => it !== value) : [...values, value];
}
