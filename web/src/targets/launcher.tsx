import type { Signal } from "@preact/signals";
import type { ComponentChildren } from "preact";
import { useLayoutEffect } from "preact/hooks";
import { NoNodes } from "../nodes/no-nodes";
import { Failure } from "../ui/notice";
import { Await } from "../ui/states";
import type { Choice } from "./choice";
import { useFleet } from "./fleet";
import { Matching, useMatching } from "./matching";
import { Picker } from "./picker";
import { type Job, useSending } from "./sending";

interface Props {
  choice: Signal<Choice>;
  /** The button's word, as in "Run". */
  verb: string;
  /** What it sends, as in "The query". */
  what: string;
  /** Takes what the form holds now. It throws if the user has yet to fill something in. */
  prepare(): Job;
  /** More of the form. */
  children?: ComponentChildren;
}

/** Picks nodes and sends them work. */
export function Launcher({ choice, verb, what, prepare, children }: Props) {
  const fleet = useFleet();
  const matching = useMatching(choice.value, fleet);
  const { action, start, question } = useSending(what);
  const launch = () => start(() => [prepare(), matching.aimAt(choice.value)]).then(matching.reload);

  useLayoutEffect(() => {
    const onKeyDown = (event: KeyboardEvent) => {
      if (event.key !== "Enter" || !(event.ctrlKey || event.metaKey)) return;
      event.preventDefault();
      if (!question && !event.repeat) launch();
    };
    addEventListener("keydown", onKeyDown);
    return () => removeEventListener("keydown", onKeyDown);
  });

  if (fleet.value?.size === 0) return <NoNodes />;
  return (
    <section class="card stack" aria-label="Nodes to ask">
      <Await loaded={fleet}>
        {(fleet) => (
          <Picker
            fleet={fleet}
            choice={choice.value}
            matching={matching}
            onChange={(changed) => {
              choice.value = changed;
              action.dismiss();
            }}
          />
        )}
      </Await>
      {children}
      <Failure error={action.error} />
      <div class="launch">
        <Matching matching={matching} />
        <kbd>{navigator.platform.startsWith("Mac") ? "⌘" : "Ctrl"}+Enter</kbd>
        <button type="button" class="primary" aria-busy={action.isBusy} onClick={launch}>
          {verb}
        </button>
      </div>
      {question}
    </section>
  );
}
