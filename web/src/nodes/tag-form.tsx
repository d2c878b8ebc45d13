import { useState } from "preact/hooks";
import { announce } from "../lib/news";
import { clipped, printable } from "../lib/text";
import type { Aim } from "../targets/matching";
import { type Job, useSending } from "../targets/sending";
import { Form } from "../ui/form";
import { Failure } from "../ui/notice";
import { type Change, retag } from "./retag";

interface Props {
  canRemove?: boolean;
  /** Whether nodes that have been removed can be left out, after asking. */
  skipsUnknown?: boolean;
  aim(): Aim;
  onChange(): void;
}

export function TagForm({ canRemove, skipsUnknown, aim, onChange }: Props) {
  const [text, setText] = useState("");
  const [done, setDone] = useState("");
  const { action, start, question } = useSending("The change of tags");
  const jobOf = (change: Change): Job => {
    const tag = printable(clipped(text.trim().toLowerCase(), 128));
    setDone("");
    if (!tag) throw new Error("type a tag first");
    return {
      verb: change === "add" ? `Add “${tag}” to` : `Remove “${tag}” from`,
      skipsUnknown,
      async send(targets) {
        const request = { ...targets, skip_unknown_hosts: skipsUnknown };
        const words = await retag(request, change, text).finally(onChange);
        if (!action.isWatched()) announce({ tone: "good", words });
        setDone(words);
        setText((now) => (now === text ? "" : now));
      },
    };
  };
  const apply = (change: Change) => start(() => [jobOf(change), aim()]);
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
          {done}
        </span>
      </div>
      <Failure error={action.error} />
      {question}
    </Form>
  );
}
