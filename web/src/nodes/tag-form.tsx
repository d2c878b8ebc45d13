import { useState } from "preact/hooks";
import type { ChangedTags } from "../api/types";
import { useAction } from "../lib/action";
import { counted } from "../lib/format";
import { printable } from "../lib/text";
import { DoubtList } from "../targets/doubts";
import { Form } from "../ui/form";
import { Failure } from "../ui/notice";
import type { Change } from "./retag";

interface Props {
  canRemove?: boolean;
  retag(change: Change, tag: string): Promise<ChangedTags>;
  onChange(): void;
}

export function TagForm({ canRemove, retag, onChange }: Props) {
  const [text, setText] = useState("");
  const [done, setDone] = useState<{ words: string; changed: ChangedTags } | null>(null);
  const action = useAction();
  const apply = (change: Change) =>
    action.run(async () => {
      const tag = text.trim().toLowerCase();
      setDone(null);
      if (!tag) throw new Error("type a tag first");
      const changed = await retag(change, text).finally(onChange);
      const state = change === "add" ? "is now on" : "is now off";
      setDone({
        words: `“${printable(tag)}” ${state} ${counted(changed.count, "node")}.`,
        changed,
      });
      setText("");
    });
  return (
    <Form class="stack grow" onSubmit={() => apply("add")}>
      <div class="line">
        <input
          aria-label="Tag"
          placeholder="Tag"
          autocomplete="off"
          spellcheck={false}
          value={text}
          onInput={(event) => setText(event.currentTarget.value)}
        />
        <button type="submit" aria-busy={action.isBusy}>
          Add tag
        </button>
        {canRemove && (
          <button type="button" aria-busy={action.isBusy} onClick={() => apply("remove")}>
            Remove tag
          </button>
        )}
        <span class="muted" role="status">
          {done?.words}
        </span>
      </div>
      <DoubtList doubts={done?.changed} />
      <Failure error={action.error} />
    </Form>
  );
}
