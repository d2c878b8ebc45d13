import { useLayoutEffect, useRef } from "preact/hooks";
import { identity } from "../access/session";
import { api } from "../api/client";
import { create } from "../api/create";
import type { Targets } from "../api/types";
import { stored } from "../lib/stored";
import { printable } from "../lib/text";
import { NOBODY } from "../targets/choice";
import { Launcher } from "../targets/launcher";
import { Check } from "../ui/form";
import { Screen } from "../ui/screen";

const draft = stored("carve", { path: "", glob: false }, "tab");
const choice = stored("carve-targets", NOBODY, "tab");

export function NewCarve() {
  const field = useRef<HTMLInputElement>(null);
  useLayoutEffect(() => field.current?.focus(), []);
  const change = (part: Partial<typeof draft.value>) => {
    draft.value = { ...draft.value, ...part };
  };
  const carve = (targets: Targets) =>
    create("carves", api(["carves"]), {
      ...draft.value,
      created_by: identity.value?.name,
      ...targets,
    });
  return (
    <Screen title="New carve" about="Fetch a file from each node that you pick">
      <div class="card stack">
        <label class="field">
          Full path
          <input
            ref={field}
            class="mono"
            placeholder="/etc/hosts"
            autocomplete="off"
            autocapitalize="off"
            spellcheck={false}
            value={draft.value.path}
            onInput={(event) => change({ path: event.currentTarget.value })}
          />
        </label>
        <Check
          label="* is a wildcard, as in /home/*/.ssh/authorized_keys"
          isOn={draft.value.glob}
          onChange={(glob) => change({ glob })}
        />
      </div>
      <Launcher
        choice={choice}
        verb="Carve"
        subject={printable(draft.value.path)}
        lacking={() => (draft.value.path.trim() ? null : "give the file's path first")}
        launch={carve}
      />
    </Screen>
  );
}
