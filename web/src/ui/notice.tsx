import type { ComponentChildren } from "preact";
import { sentence } from "../lib/format";
import { clipped, printable } from "../lib/text";
import type { Tone } from "./badge";

export function Notice({ tone, children }: { tone: Tone; children: ComponentChildren }) {
  return (
    <div class={`notice ${tone}`} role={tone === "bad" ? "alert" : "status"}>
      {children}
    </div>
  );
}

export function causeOf(error: unknown): string {
  return sentence(printable(clipped(error instanceof Error ? error.message : String(error), 2000)));
}

/** Nothing, unless there is an error. */
export function Failure({ error }: { error: unknown }) {
  return error ? <Notice tone="bad">{causeOf(error)}</Notice> : null;
}
