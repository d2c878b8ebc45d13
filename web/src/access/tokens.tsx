import { useState } from "preact/hooks";
import { api, send } from "../api/client";
import type { Token } from "../api/types";
import { usePages } from "../lib/pages";
import { Badge } from "../ui/badge";
import { Confirm } from "../ui/dialog";
import { PagedTable } from "../ui/paged-table";
import { Screen } from "../ui/screen";
import { Empty } from "../ui/states";
import { Time } from "../ui/time";
import { NewToken } from "./new-token";
import { identity } from "./session";

export function Tokens() {
  const tokens = usePages<Token>(["tokens"], {}, null);
  const [doomed, setDoomed] = useState<string | null>(null);
  const revoke = (name: string) => send("DELETE", api(["tokens", name])).then(tokens.reload);
  return (
    <Screen title="Tokens">
      <NewToken onMade={tokens.reload} />
      <PagedTable
        pages={tokens}
        columns={["Name", "Role", "Made", "Expires", ""]}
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
            <td class="muted">
              <Time at={token.created_at} /> by {token.created_by}
            </td>
            <td class="muted" data-label="Expires">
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
      {doomed && (
        <Confirm
          title={`Revoke ${doomed}?`}
          verb="Revoke"
          isDangerous
          act={() => revoke(doomed)}
          onClose={() => setDoomed(null)}
        >
          <p>
            It stops working for good. Its running queries go on, and so do the tokens that it made.
          </p>
          {doomed === identity.value?.name && <p>You are signed in with it.</p>}
        </Confirm>
      )}
    </Screen>
  );
}
