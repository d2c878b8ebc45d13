// Where a carve stands.

import type { Carve, CarveState } from "../api/types";
import { number } from "../lib/format";
import { Badge, type Status, type Tone } from "../ui/badge";
import type { Share } from "../ui/progress";

export const STATES: Record<CarveState, { label: string; tone: Tone }> = {
  done: { label: "done", tone: "good" },
  uploading: { label: "uploading", tone: "busy" },
  no_such_file: { label: "no such file", tone: "warn" },
  failed: { label: "failed", tone: "bad" },
  waiting: { label: "waited for", tone: "plain" },
};

export function sharesOf(carve: Carve): Share[] {
  const names = Object.keys(STATES) as CarveState[];
  return names.map((name) => ({ name, count: carve[name], ...STATES[name] }));
}

export function statusOf(carve: Carve): Status {
  if (carve.status === "running") return { tone: "busy", words: "Running" };
  if (carve.status === "cancelled") return { tone: "warn", words: "Cancelled" };
  const flaws = [
    carve.failed && `${number(carve.failed)} failed`,
    carve.no_such_file && `${number(carve.no_such_file)} without the file`,
    carve.incomplete && `${number(carve.incomplete)} incomplete`,
    carve.doubts && "with warnings",
  ];
  const flaw = flaws.find(Boolean);
  return flaw ? { tone: "warn", words: `Ended, ${flaw}` } : { tone: "good", words: "Completed" };
}

export function CarveBadge({ carve }: { carve: Carve }) {
  const { tone, words } = statusOf(carve);
  return <Badge tone={tone}>{words}</Badge>;
}
