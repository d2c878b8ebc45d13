// The parts of the API's JSON that the page uses. /api/v1/openapi.json describes each field.

export type Role = "read" | "run" | "admin";

export interface Identity {
  name: string;
  role: Role;
}

export interface List<T> {
  items: T[];
  next: string | null;
  unmatched?: Unmatched[];
}

export interface Targets {
  all?: boolean;
  host_list?: string[];
  tag_list?: string[];
  platform_list?: string[];
  all_tags?: string[];
  not_tags?: string[];
  seen_within?: number;
}

export interface Unmatched {
  field: "host_list" | "tag_list" | "platform_list" | "all_tags" | "not_tags";
  value: string;
  nearest: string | null;
}

export interface Doubts {
  unmatched: Unmatched[];
  warnings: string[];
}

export interface CheckedTargets extends Doubts {
  count: number;
  nodes: Node[];
  refused?: string;
}

export interface ChangedTags extends Doubts {
  count: number;
}

export interface Query {
  id: string;
  query: string;
  status: "running" | "completed" | "expired" | "cancelled";
  created_by: string | null;
  token_name: string | null;
  created_at: string;
  expires_at: string;
  expected: number;
  succeeded: number;
  failed: number;
  doubts?: Doubts;
}

export interface NamedNode {
  node_id: number;
  host_identifier: string;
  hostname: string;
}

/** A node's answer, less its rows. */
export interface Result extends NamedNode {
  cursor: string;
  answered_at: string;
  error: string | null;
  contested?: boolean;
}

export interface Node {
  id: number;
  host_identifier: string;
  hostname: string;
  platform: string;
  tags: string[];
  last_seen: string;
  enrolled_at: string;
  enrollments: number;
  contested: boolean;
  details: unknown;
}

export type CarveState = "waiting" | "uploading" | "done" | "no_such_file" | "failed";

export interface Carve extends Record<CarveState, number> {
  id: string;
  path: string;
  glob: boolean;
  status: "running" | "completed";
  created_by: string | null;
  created_at: string;
  expected: number;
  doubts?: Doubts;
}

export interface CarveNode extends NamedNode {
  state: CarveState;
  size: number | null;
  received: number | null;
  error: string | null;
}

export interface Token {
  name: string;
  role: Role;
  created_by: string;
  created_at: string;
  expires_at: string | null;
  expired: boolean;
}

export interface AuditEntry {
  id: number;
  at: string;
  token_name: string;
  role: Role;
  address: string;
  forwarded_for: string | null;
  action: string;
  method: string;
  path: string;
  request: Record<string, unknown> | null;
  outcome: "done" | "refused" | "failed" | "unknown";
  status: number | null;
  error: string | null;
  query_id: string | null;
  sql: string | null;
  nodes: number | null;
}

export interface Health {
  status: string;
  cache: string;
  database: string;
  repair: string;
  markers: string;
  config?: string;
  config_fault?: string;
  logs?: string;
}

export interface Stats {
  instance: string;
  uptime_seconds: number;
  cache: "moka" | "redis" | "none";
  check_ins: { hit: number; fallback: number; miss: number; bypass: number };
  database_statements: number;
  repair_lag_seconds: number | null;
  max_staleness_seconds: number;
  held_reads: number;
  health: Health;
}
