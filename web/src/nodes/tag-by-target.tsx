import { useState } from "preact/hooks";
import type { Loaded } from "../lib/load";
import { stored } from "../lib/stored";
import { type Choice, NOBODY } from "../targets/choice";
import type { Fleet } from "../targets/fleet";
import { Matching, useMatching } from "../targets/matching";
import { Picker } from "../targets/picker";
import { Dialog } from "../ui/dialog";
import { TagForm } from "./tag-form";

/** It outlasts the dialog, which a stray Esc closes. */
const draftChoice = stored("tag-targets", NOBODY, "tab");

interface Props {
  fleet: Loaded<Fleet>;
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
  const choice = draftChoice.value;
  const setChoice = (changed: Choice) => {
    draftChoice.value = changed;
  };
  const matching = useMatching(choice, fleet);
  const reload = () => {
    matching.reload();
    onChange();
  };
  return (
    <>
      {fleet.value && (
        <Picker fleet={fleet.value} choice={choice} matching={matching} onChange={setChoice} />
      )}
      <div class="launch">
        <Matching matching={matching} />
      </div>
      <TagForm canRemove aim={() => matching.aimAt(choice)} onChange={reload} />
    </>
  );
}
