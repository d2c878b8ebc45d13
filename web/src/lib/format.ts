// Numbers, sizes and times, in words.

const numbers = new Intl.NumberFormat("en", { maximumFractionDigits: 1 });

export function number(value: number): string {
  return numbers.format(value);
}

export function counted(count: number, noun: string, plural = `${noun}s`): string {
  return `${number(count)} ${count === 1 ? noun : plural}`;
}

export function bytes(size: number): string {
  const power = Math.min(3, Math.floor(Math.log2(Math.max(size, 1)) / 10));
  return `${number(size / 1024 ** power)} ${["bytes", "KiB", "MiB", "GiB"][power]}`;
}

export const HOUR = 3600;
export const DAY = 24 * HOUR;

export function duration(seconds: number): string {
  if (seconds < 60) return counted(Math.round(seconds), "second");
  if (seconds < HOUR) return counted(Math.floor(seconds / 60), "minute");
  if (seconds < 2 * DAY) return counted(Math.round(seconds / HOUR), "hour");
  return counted(Math.round(seconds / DAY), "day");
}

export function relative(timestamp: string, now: number): string {
  const seconds = (now - Date.parse(timestamp)) / 1000;
  if (Math.abs(seconds) < 60) return "just now";
  return seconds > 0 ? `${duration(seconds)} ago` : `in ${duration(-seconds)}`;
}

export function exact(timestamp: string): string {
  return `${timestamp.slice(0, 19).replace("T", " ")} UTC`;
}

/** The server's causes start in lower case, and have no full stop. */
export function sentence(text: string): string {
  return text.charAt(0).toUpperCase() + text.slice(1) + (/[.?…]$/.test(text) ? "" : ".");
}
