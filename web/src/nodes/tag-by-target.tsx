import { useState } from "preact/hooks";
import { NOBODY, targetsOf } from "../targets/choice";
import { DoubtList } from "../targets/doubts";
import type { Fleet } from "../targets/fleet";
import { Matching, useMatching } from "../targets/matching";
import { Picker } from "../targets/picker";
import { Dialog } from "../ui/dialog";
import { type Change, retagTargets } from "./retag";
import { TagForm } from "./tag-form";

interface Props {
  fleet: Fleet;
  onChange(): void;
}

/** For more nodes than anyone would tick. */
export function TagByTarget(props: Props) {
  const [isOpen, setIsOpen] = useState(false);
  return (
    <>
      <button type="button" onClick={() => setIsOpen(true)}>
        Tag many…
      </button>
      {isOpen && (
        <Dialog title="Tag many nodes" isWide onClose={() => setIsOpen(false)}>
          <Tagging {...props} />
        </Dialog>
      )}
    </>
  );
}

function Tagging({ fleet, onChange }: Props) {
  const [choice, setChoice] = useState(NOBODY);
  const targets = targetsOf(choice);
  const matching = useMatching(targets);
  const retag = async (change: Change, tag: string) => {
    if (!targets) throw new Error("pick the nodes first");
    return retagTargets(targets, change, tag).finally(matching.reload);
  };
  return (
    <>
      <Picker fleet={fleet} choice={choice} onChange={setChoice} />
      <DoubtList doubts={matching.value ?? undefined} />
      <div class="launch">
        <Matching matching={matching} />
      </div>
      <TagForm canRemove retag={retag} onChange={onChange} />
    </>
  );
}
