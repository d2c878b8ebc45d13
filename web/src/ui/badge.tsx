import type { ComponentChildren } from "preact";

export type Tone = "good" | "warn" | "bad" | "busy" | "plain";

export interface Status {
  tone: Tone;
  words: string;
}

export function Badge({ tone = "plain", children }: { tone?: Tone; children: ComponentChildren }) {
  return <span class={`badge ${tone}`}>{children}</span>;
}
