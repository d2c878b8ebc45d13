import type { ComponentChildren } from "preact";
import { causeOf } from "../lib/text";
import type { Tone } from "./badge";

export function Notice({ tone, children }: { tone: Tone; children: ComponentChildren }) {
  return (
    <div class={`notice ${tone}`} role={tone === "bad" ? "alert" : "status"}>
      {children}
    </div>
  );
}

/** Nothing, unless there is an error. */
export function Failure({ error }: { error: unknown }) {
  return error ? <Notice tone="bad">{causeOf(error)}</Notice> : null;
}
