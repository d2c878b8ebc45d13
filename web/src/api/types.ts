// The parts of the API's JSON that the page uses. /api/v1/openapi.json describes each field.

export type Role = "read" | "run" | "admin";

export interface Identity {
  name: string;
  role: Role;
  /** Present if it reaches only the nodes with one of these tags. */
  tag_list?: string[];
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
  added: { tag: string; nodes: number }[];
  removed: { tag: string; nodes: number }[];
}

/** Host names by node id. */
export type NodeNames = Record<string, string>;

/** What a query and a carve have in common. */
export interface Sent {
  id: string;
  name: string | null;
  target: Targets | null;
  /** Present if its maker reached only the nodes with one of these tags. */
  team?: string[];
  node_names?: NodeNames;
  created_by: string | null;
  token_name: string | null;
  created_at: string;
  expires_at: string;
  expected: number;
  doubts?: Doubts;
}

export interface Query extends Sent {
  query: string;
  status: "running" | "completed" | "expired" | "cancelled";
  standing: boolean;
  rerun_of: string | null;
  rerun_on: ("failed" | "unanswered")[] | null;
  answered: number;
  succeeded: number;
  failed: number;
}

export interface NodeQuery extends Query {
  outcome: "succeeded" | "failed" | "pending" | "unanswered";
  answered_at: string | null;
  row_count: number | null;
  error: string | null;
}

export interface ValueCount {
  values: string[];
  nodes: number;
  rows: number;
  node_ids: number[];
}

export interface Counts {
  columns: string[];
  items: ValueCount[];
  distinct: number;
  expected: number;
  counted: number;
  rows_not_counted: number;
  not_covered: Record<"unanswered" | "failed" | "no_rows" | "no_column" | "truncated", number>;
}

export interface NamedNode {
  node_id: number;
  host_identifier: string;
  hostname: string;
}

export interface PendingNode extends NamedNode {
  last_seen: string | null;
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
  removed?: boolean;
  details_read_at: string;
  details: unknown;
}

export type CarveState = "waiting" | "uploading" | "done" | "no_such_file" | "failed";

export interface Carve extends Sent, Record<CarveState, number> {
  path: string;
  glob: boolean;
  status: "running" | "completed" | "cancelled";
  incomplete: number;
}

export interface CarveNode extends PendingNode {
  sha256: string | null;
  left_out: { path: string; cause: string }[];
  left_out_count: number;
  state: CarveState;
  size: number | null;
  received: number | null;
  error: string | null;
}

export interface Token {
  name: string;
  role: Role;
  tag_list: string[] | null;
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
  about?: { sql: string; file: string | null };
  node_names?: NodeNames;
  repeats: number;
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
  load?: string;
  load_fault?: string;
}

export interface Stats {
  instance: string;
  uptime_seconds: number;
  serves_agents: boolean;
  cache: "moka" | "redis" | "none";
  /** The totals are null for a team's token. */
  check_ins:
    | Record<"hit" | "fallback" | "miss" | "bypass", null>
    | { hit: number; fallback: number; miss: number; bypass: number };
  database_statements: number | null;
  repair_lag_seconds: number | null;
  max_staleness_seconds: number;
  held_reads: number | null;
  health: Health;
}
