// Where a carve stands.

import type { Carve, CarveState } from "../api/types";
import { number } from "../lib/format";
import { Badge, type Tone } from "../ui/badge";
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

export function CarveBadge({ carve }: { carve: Carve }) {
  if (carve.status === "running") return <Badge tone="busy">Running</Badge>;
  if (carve.failed) return <Badge tone="warn">Ended, {number(carve.failed)} failed</Badge>;
  if (carve.no_such_file)
    return <Badge tone="warn">Ended, {number(carve.no_such_file)} without the file</Badge>;
  if (carve.doubts) return <Badge tone="warn">Ended, with warnings</Badge>;
  return <Badge tone="good">Completed</Badge>;
}
