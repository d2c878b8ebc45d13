import type { Signal } from "@preact/signals";
import type { ComponentChildren } from "preact";
import { useLayoutEffect, useState } from "preact/hooks";
import type { CheckedTargets, Targets } from "../api/types";
import { useAction } from "../lib/action";
import { counted } from "../lib/format";
import { NoNodes } from "../nodes/no-nodes";
import { Confirm } from "../ui/dialog";
import { Failure } from "../ui/notice";
import { Await } from "../ui/states";
import { type Choice, targetsOf } from "./choice";
import { DoubtList } from "./doubts";
import { readPlatforms, useFleet } from "./fleet";
import { checkTargets, Matching, useMatching } from "./matching";
import { Picker } from "./picker";

interface Props {
  choice: Signal<Choice>;
  /** The button's word, as in "Run". */
  verb: string;
  /** What is to be sent, for the question. */
  subject: ComponentChildren;
  /** What the user has yet to fill in, if anything. */
  lacking(): string | null;
  launch(targets: Targets): Promise<void>;
}

interface Question {
  targets: Targets;
  checked: CheckedTargets;
  isEveryNode: boolean;
}

/** Picks nodes and sends them work. It asks first if that is every node, or if there is a doubt. */
export function Launcher({ choice, verb, subject, lacking, launch }: Props) {
  const fleet = useFleet();
  const matching = useMatching(targetsOf(choice.value));
  const action = useAction();
  const [question, setQuestion] = useState<Question | null>(null);

  const start = () =>
    action.run(async () => {
      const [targets, lack] = [targetsOf(choice.value), lacking()];
      if (lack || !targets) throw new Error(lack ?? "pick the nodes first");
      // The count on screen may be that of an earlier choice, or of an earlier fleet.
      const [checked, { size }] = await Promise.all([checkTargets(targets), readPlatforms()]);
      if (checked.refused) throw new Error(checked.refused);
      const isEveryNode = checked.count >= size;
      const hasDoubts = checked.unmatched.length + checked.warnings.length > 0;
      if (isEveryNode || targets.all || hasDoubts) setQuestion({ targets, checked, isEveryNode });
      else await launch(targets);
    });

  useLayoutEffect(() => {
    const onKeyDown = (event: KeyboardEvent) => {
      if (event.key !== "Enter" || !(event.ctrlKey || event.metaKey)) return;
      event.preventDefault();
      if (!question && !event.repeat) start();
    };
    addEventListener("keydown", onKeyDown);
    return () => removeEventListener("keydown", onKeyDown);
  });

  if (fleet.value?.size === 0) return <NoNodes />;
  const nodes =
    question && `${question.isEveryNode ? "all " : ""}${counted(question.checked.count, "node")}`;
  return (
    <section class="card stack" aria-label="Nodes to ask">
      <Await loaded={fleet}>
        {(fleet) => (
          <Picker
            fleet={fleet}
            choice={choice.value}
            onChange={(changed) => {
              choice.value = changed;
              action.dismiss();
            }}
          />
        )}
      </Await>
      <DoubtList doubts={matching.value ?? undefined} />
      <Failure error={action.error} />
      <div class="launch">
        <Matching matching={matching} />
        <kbd>{navigator.platform.startsWith("Mac") ? "⌘" : "Ctrl"}+Enter</kbd>
        <button type="button" class="primary" aria-busy={action.isBusy} onClick={start}>
          {verb}
        </button>
      </div>
      {question && (
        <Confirm
          title={`${verb} on ${nodes}?`}
          verb={`${verb} on ${nodes}`}
          act={() => launch(question.targets)}
          onClose={() => setQuestion(null)}
        >
          <pre class="block">{subject}</pre>
          <DoubtList doubts={question.checked} />
        </Confirm>
      )}
    </section>
  );
}
