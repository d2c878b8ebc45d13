import { useState } from "preact/hooks";
import type { Token } from "../api/types";
import { usePages } from "../lib/pages";
import { targetWords } from "../targets/words";
import { Badge } from "../ui/badge";
import { PagedTable } from "../ui/paged-table";
import { Screen } from "../ui/screen";
import { Empty } from "../ui/states";
import { Time } from "../ui/time";
import { NewToken } from "./new-token";
import { Revoke } from "./revoke";

export function Tokens() {
  const tokens = usePages<Token>(["tokens"], { limit: 1000 }, 5000);
  const [doomed, setDoomed] = useState<string | null>(null);
  return (
    <Screen title="Tokens">
      <NewToken tokens={tokens.value} onMade={tokens.reload} />
      <PagedTable
        pages={tokens}
        columns={["Name", "Role", "Reaches", "Made", "Expires", ""]}
        empty={
          <Empty title="No named tokens yet">
            Make one for each person, so that the audit trail says who did what.
          </Empty>
        }
        row={(token) => (
          <tr key={token.name}>
            <td class="lead">{token.name}</td>
            <td>
              <Badge>{token.role}</Badge>
            </td>
            <td class="reach">
              {targetWords(token.tag_list ? { tag_list: token.tag_list } : { all: true }, {}, 32)}
            </td>
            <td class="muted">
              <Time at={token.created_at} /> by {token.created_by}
            </td>
            <td class="muted" data-label="Expires ">
              {token.expired && <Badge tone="warn">Expired</Badge>}{" "}
              {token.expires_at ? <Time at={token.expires_at} /> : "never"}
            </td>
            <td class="end">
              <button
                type="button"
                class="small danger"
                aria-label={`Revoke ${token.name}`}
                onClick={() => setDoomed(token.name)}
              >
                Revoke
              </button>
            </td>
          </tr>
        )}
      />
      <p class="hint">The tokens in the server's own flags and files are not listed here.</p>
      {doomed && <Revoke name={doomed} onChange={tokens.reload} onClose={() => setDoomed(null)} />}
    </Screen>
  );
}
