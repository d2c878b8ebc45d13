import { useState } from "preact/hooks";
import type { AuditEntry } from "../api/types";
import { counted, exact, number, sentence } from "../lib/format";
import { searchOf, usePages } from "../lib/pages";
import { param, setParam } from "../lib/router";
import { SearchedNames } from "../targets/recorded";
import { Badge } from "../ui/badge";
import { Dialog } from "../ui/dialog";
import { Facts } from "../ui/facts";
import { SearchBox, Select } from "../ui/form";
import { PagedTable } from "../ui/paged-table";
import { Screen } from "../ui/screen";
import { Empty } from "../ui/states";
import { partsOf, Subject } from "./audit-subject";

const ACTIONS: Record<string, string> = {
  create_query: "Run a query",
  rerun_query: "Run a query again",
  cancel_query: "Cancel a query",
  list_results: "Read results",
  count_results: "Count results",
  list_value_holders: "List a value's nodes",
  create_carve: "Carve a file",
  cancel_carve: "Cancel a carve",
  delete_carve: "Delete a carve",
  get_archive: "Download an archive",
  change_tags: "Change tags",
  tag_node: "Tag a node",
  untag_node: "Untag a node",
  remove_node: "Remove a node",
  remove_unseen_nodes: "Remove unseen nodes",
  change_enroll_secret: "Enrol with another secret",
  get_config: "Read a config",
  create_token: "Make a token",
  revoke_token: "Revoke a token",
};
const TONES = { done: "good", refused: "bad", failed: "warn", unknown: "warn" } as const;

export function Audit() {
  const [name, action] = [param("token"), param("action")];
  const entries = usePages(
    ["audit"],
    { token_name: name.trim(), action },
    10_000,
    searchOf(wordsOf),
  );
  const [opened, setOpened] = useState<AuditEntry | null>(null);
  return (
    <Screen title="Audit trail">
      <div class="line">
        <SearchBox label="Search by file, host, SQL or any word" param="search" />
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
          <Empty
            title={
              name || action || entries.isFiltered ? "No entry matches" : "Nothing is recorded yet"
            }
          >
            <p>
              {name
                ? "A token's name must be given in full."
                : "Each change, each download of an archive and each refusal makes an entry."}
            </p>
            {entries.isFiltered && <SearchedNames />}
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
            <td class="fill">
              <Subject entry={entry} />
            </td>
            <td class="tight">
              <Badge tone={TONES[entry.outcome]}>{entry.outcome}</Badge>
              {entry.repeats > 0 && ` and ${number(entry.repeats)} more`}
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

function wordsOf(entry: AuditEntry): string[] {
  const { at, token_name, outcome, address, path, error } = entry;
  const subject = partsOf(entry, Infinity).map(({ words }) => words);
  return [exact(at), token_name, titleOf(entry), ...subject, outcome, address, path, error ?? ""];
}

function Entry({ entry, onClose }: { entry: AuditEntry; onClose(): void }) {
  const kind = entry.action === "create_carve" ? "carves" : "queries";
  return (
    <Dialog title={titleOf(entry)} isWide onClose={onClose}>
      <p class="target">
        <Subject entry={entry} />
      </p>
      <Facts
        facts={[
          ["When", exact(entry.at)],
          ["Token", `${entry.token_name} (${entry.role})`],
          ["Address", entry.address],
          ["Forwarded for", entry.forwarded_for],
          ["Route", `${entry.method} ${entry.path}`],
          ["Outcome", entry.status ? `${entry.outcome} (${entry.status})` : entry.outcome],
          ["Error", entry.error],
          ["File", entry.about?.file ?? null],
          ["SQL", entry.sql ?? (entry.about?.file ? null : (entry.about?.sql ?? null))],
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
