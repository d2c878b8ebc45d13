import { useState } from "preact/hooks";
import type { AuditEntry } from "../api/types";
import { counted, exact, sentence } from "../lib/format";
import { usePages } from "../lib/pages";
import { param, setParam } from "../lib/router";
import { clipped, printable } from "../lib/text";
import { Badge } from "../ui/badge";
import { Dialog } from "../ui/dialog";
import { Facts } from "../ui/facts";
import { SearchBox, Select } from "../ui/form";
import { PagedTable } from "../ui/paged-table";
import { Screen } from "../ui/screen";
import { Empty } from "../ui/states";

const ACTIONS: Record<string, string> = {
  create_query: "Run a query",
  rerun_query: "Run a query again",
  cancel_query: "Cancel a query",
  create_carve: "Carve a file",
  get_archive: "Download an archive",
  change_tags: "Change tags",
  tag_node: "Tag a node",
  untag_node: "Untag a node",
  remove_node: "Remove a node",
  create_token: "Make a token",
  revoke_token: "Revoke a token",
};
const TONES = { done: "good", refused: "bad", failed: "warn", unknown: "warn" } as const;

export function Audit() {
  const [name, action] = [param("token"), param("action")];
  const entries = usePages<AuditEntry>(["audit"], { token_name: name.trim(), action }, 10_000);
  const [opened, setOpened] = useState<AuditEntry | null>(null);
  return (
    <Screen title="Audit trail">
      <div class="line">
        <SearchBox label="A token's whole name" param="token" />
        <Select
          label="Action"
          options={{ "": "Every action", ...ACTIONS }}
          value={action}
          onChange={(value) => setParam("action", value)}
        />
      </div>
      <PagedTable
        pages={entries}
        columns={["When", "Token", "Action", "What", "Outcome"]}
        empty={
          <Empty title={name || action ? "No entry matches" : "Nothing is recorded yet"}>
            {name
              ? "A token's name must be given in full."
              : "Each change, each download of an archive and each refusal makes an entry."}
          </Empty>
        }
        row={(entry) => (
          <tr key={entry.id}>
            <td class="muted tight">{exact(entry.at)}</td>
            <td class="tight">{entry.token_name}</td>
            <td class="tight">
              <button type="button" class="link" onClick={() => setOpened(entry)}>
                {titleOf(entry)}
              </button>
            </td>
            <td class="wide">
              <code>{printable(clipped(subjectOf(entry), 200))}</code>
            </td>
            <td>
              <Badge tone={TONES[entry.outcome]}>{entry.outcome}</Badge>
            </td>
          </tr>
        )}
      />
      {opened && <Entry entry={opened} onClose={() => setOpened(null)} />}
    </Screen>
  );
}

function titleOf({ action }: AuditEntry): string {
  return ACTIONS[action] ?? sentence(action.replaceAll("_", " ")).slice(0, -1);
}

function subjectOf({ request, sql, path }: AuditEntry): string {
  const subject = request?.path ?? sql ?? request?.query ?? request ?? path.replace("/api/v1", "");
  if (typeof subject === "string") return subject.replace(/\s+/g, " ");
  const text = (value: unknown) =>
    [value]
      .flat()
      .map((it) => (typeof it === "string" ? it : JSON.stringify(it)))
      .join(", ");
  return Object.entries(subject)
    .map(([name, value]) => `${name}: ${text(value)}`)
    .join(" · ");
}

function Entry({ entry, onClose }: { entry: AuditEntry; onClose(): void }) {
  const kind = entry.action === "create_carve" ? "carves" : "queries";
  return (
    <Dialog title={titleOf(entry)} isWide onClose={onClose}>
      <Facts
        facts={[
          ["When", exact(entry.at)],
          ["Token", `${entry.token_name} (${entry.role})`],
          ["Address", entry.address],
          ["Forwarded for", entry.forwarded_for],
          ["Route", `${entry.method} ${entry.path}`],
          ["Outcome", entry.status ? `${entry.outcome} (${entry.status})` : entry.outcome],
          ["Error", entry.error],
          ["SQL", entry.sql],
          ["Request", entry.request && JSON.stringify(entry.request, null, 2)],
        ]}
      />
      {entry.query_id && (
        <a href={`#/${kind}/${entry.query_id}`}>
          See what {counted(entry.nodes ?? 0, "node")} sent
        </a>
      )}
    </Dialog>
  );
}
