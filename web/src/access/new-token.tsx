import { useState } from "preact/hooks";
import { api, send } from "../api/client";
import type { Token } from "../api/types";
import { useAction } from "../lib/action";
import { DAY, exact } from "../lib/format";
import type { Listing } from "../lib/pages";
import { Chip, Chips, Row } from "../targets/chips";
import { useFleet } from "../targets/fleet";
import { targetWords } from "../targets/words";
import { CopyButton } from "../ui/copy-button";
import { Form, Select } from "../ui/form";
import { Failure, Notice } from "../ui/notice";
import { identity } from "./session";

const ROLES = {
  read: "read: see nodes and results",
  run: "run: also run queries",
  admin: "admin: everything",
};
const LIFETIMES = {
  [DAY]: "in a day",
  [30 * DAY]: "in 30 days",
  [90 * DAY]: "in 90 days",
  [365 * DAY]: "in a year",
  "": "never",
};

/** Whether a token still works, as far as the list can tell. */
function isAlive(token: Token, list?: Listing<Token>): boolean {
  const same = list?.items.find(
    (it) => it.name === token.name && it.created_at === token.created_at,
  );
  return same ? !same.expired : !list?.isWhole;
}

export function NewToken({ tokens, onMade }: { tokens?: Listing<Token>; onMade(): void }) {
  const fleet = useFleet();
  const own = identity.value?.tag_list;
  const [tags, setTags] = useState<string[]>([]);
  const groups = fleet.value?.tags.filter(({ name }) => !own || own.includes(name)) ?? [];
  const [name, setName] = useState("");
  const [role, setRole] = useState("read");
  const [lifetime, setLifetime] = useState(String(90 * DAY));
  const [made, setMade] = useState<(Token & { token: string }) | null>(null);
  const action = useAction("Making the token");
  const make = async () => {
    const body = {
      name,
      role,
      tag_list: tags.length ? tags : undefined,
      expires_in: Number(lifetime) || undefined,
    };
    setMade(await send("POST", api(["tokens"]), { body }));
    if (!action.isWatched())
      throw new Error(`${name} was made, but you left before its secret came: revoke it`);
    setName((now) => (now === name ? "" : now));
    onMade();
  };
  return (
    <Form class="card stack" onSubmit={() => action.run(make)}>
      <div class="fields">
        <label class="field grow">
          Name
          <input
            required
            placeholder="zoe@example.com"
            autocomplete="off"
            value={name}
            onInput={(event) => setName(event.currentTarget.value)}
          />
        </label>
        <Select label="Role" isLabelled options={ROLES} value={role} onChange={setRole} />
        <Select
          label="Expires"
          isLabelled
          options={LIFETIMES}
          value={lifetime}
          onChange={setLifetime}
        />
        <button type="submit" class="primary" aria-busy={action.isBusy}>
          Make token
        </button>
      </div>
      <Row label="Team">
        <Chip
          name={own ? "All of your nodes" : "All nodes"}
          isOn={!tags.length}
          onClick={() => setTags([])}
        />
        {groups.length > 0 && <Chips noun="tag" groups={groups} chosen={tags} onChange={setTags} />}
      </Row>
      {tags.length > 0 && (
        <p class="hint">It will see and reach only {targetWords({ tag_list: tags }, {}, 32)}.</p>
      )}
      <Failure error={action.error} />
      {made && isAlive(made, tokens) && (
        <Notice tone="good">
          <p>
            Copy the token for <strong>{made.name}</strong> now. It is never shown again.
            {made.expires_at && ` It expires at ${exact(made.expires_at)}.`}
          </p>
          <p class="line">
            <code class="secret">{made.token}</code>
            <CopyButton text={made.token} />
          </p>
        </Notice>
      )}
    </Form>
  );
}
