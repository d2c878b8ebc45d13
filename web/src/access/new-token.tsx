import { useState } from "preact/hooks";
import { api, send } from "../api/client";
import { useAction } from "../lib/action";
import { DAY } from "../lib/format";
import { CopyButton } from "../ui/copy-button";
import { Form, Select } from "../ui/form";
import { Failure, Notice } from "../ui/notice";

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

export function NewToken({ onMade }: { onMade(): void }) {
  const [name, setName] = useState("");
  const [role, setRole] = useState("read");
  const [lifetime, setLifetime] = useState(String(90 * DAY));
  const [made, setMade] = useState<{ name: string; token: string } | null>(null);
  const action = useAction();
  const make = async () => {
    const body = { name, role, expires_in: Number(lifetime) || undefined };
    setMade(await send("POST", api(["tokens"]), { body }));
    setName("");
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
      <Failure error={action.error} />
      {made && (
        <Notice tone="good">
          <p>
            Copy the token for <strong>{made.name}</strong> now. It is never shown again.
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
