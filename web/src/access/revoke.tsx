import { useState } from "preact/hooks";
import { api, send } from "../api/client";
import type { Token } from "../api/types";
import { counted } from "../lib/format";
import { usePages } from "../lib/pages";
import { Confirm } from "../ui/dialog";
import { Check } from "../ui/form";
import { Await } from "../ui/states";
import { identity } from "./session";

export function Revoke(props: { name: string; onChange(): void; onClose(): void }) {
  const { name } = props;
  const offspring = usePages<Token>(["tokens"], { made_by: name, limit: 1000 }, null);
  const [cascade, setCascade] = useState(false);
  const revoke = () =>
    send("DELETE", api(["tokens", name], { cascade: String(cascade) })).then(props.onChange);
  return (
    <Confirm
      title={`Revoke ${name}?`}
      verb="Revoke"
      isDangerous
      act={revoke}
      onClose={props.onClose}
    >
      <p>It stops working for good. Its running queries go on.</p>
      {name === identity.value?.name && <p>You are signed in with it.</p>}
      <Await loaded={offspring}>
        {({ items }) =>
          items.length > 0 && (
            <>
              <Check
                label={`Also revoke the ${counted(items.length, "token")} that came from it`}
                isOn={cascade}
                onChange={setCascade}
              />
              <p class="block">{items.map((token) => token.name).join(", ")}</p>
            </>
          )
        }
      </Await>
    </Confirm>
  );
}
