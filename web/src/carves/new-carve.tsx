import { useLayoutEffect, useRef } from "preact/hooks";
import { identity } from "../access/session";
import { api } from "../api/client";
import { create, opener } from "../api/create";
import { printable } from "../lib/text";
import { Row } from "../targets/chips";
import { NOBODY } from "../targets/choice";
import { Launcher } from "../targets/launcher";
import type { Job } from "../targets/sending";
import { SetAside } from "../targets/set-aside";
import { Check, NameBox } from "../ui/form";
import { Screen } from "../ui/screen";
import { draftChoice, draftFile, drafts, NO_FILE } from "./draft";

function prepare(): Job {
  const { file, choice } = drafts.current();
  if (!file.path.trim()) throw new Error("give the file's path first");
  // The user is asked about any name that several nodes share.
  const body = {
    ...file,
    name: file.name.trim() || undefined,
    created_by: identity.value?.name,
    allow_shared_names: true,
  };
  const open = opener("carve");
  return {
    verb: "Carve on",
    subject: `${printable(file.path)}${file.glob ? " (with wildcards)" : ""}`,
    async send(targets) {
      const id = await create(api(["carves"]), { ...body, ...targets });
      // Or one key would carve it again. What was changed meanwhile is left alone.
      if (draftFile.value === file) draftFile.value = NO_FILE;
      if (draftChoice.value === choice) draftChoice.value = NOBODY;
      open(id);
    },
  };
}

export function NewCarve() {
  const field = useRef<HTMLInputElement>(null);
  useLayoutEffect(() => field.current?.focus(), []);
  const change = (part: Partial<typeof NO_FILE>) => {
    draftFile.value = { ...draftFile.value, ...part };
  };
  return (
    <Screen title="New carve" about="Fetch a file from each node that you pick">
      <SetAside drafts={drafts} excerpt={({ file }) => <code>{printable(file.path)}</code>} />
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
            value={draftFile.value.path}
            onInput={(event) => change({ path: event.currentTarget.value })}
          />
        </label>
        <Check
          label="* is a wildcard, as in /home/*/.ssh/authorized_keys"
          isOn={draftFile.value.glob}
          onChange={(glob) => change({ glob })}
        />
      </div>
      <Launcher choice={draftChoice} verb="Carve" what="The carve" prepare={prepare}>
        <Row label="Carve">
          <NameBox name={draftFile.value.name} onChange={(name) => change({ name })} />
        </Row>
      </Launcher>
    </Screen>
  );
}
