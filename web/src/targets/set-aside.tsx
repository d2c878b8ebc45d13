import type { ComponentChildren } from "preact";
import type { Drafts } from "../lib/drafts";
import { Notice } from "../ui/notice";
import { type Choice, targetsOf } from "./choice";
import { targetWords } from "./words";

interface Props<D extends object> {
  drafts: Drafts<D>;
  /** What a draft would send. */
  excerpt(draft: D): ComponentChildren;
}

/** The drafts that something took the place of, each with a way back. */
export function SetAside<D extends { choice: Choice }>({ drafts, excerpt }: Props<D>) {
  return (
    <>
      {drafts.setAside.value.map((draft, place) => (
        <Notice key={place} tone="plain">
          <div class="line">
            <p class="excerpt">
              Set aside: an unsent draft{whomFor(draft.choice)}. {excerpt(draft)}
            </p>
            <button type="button" class="small" onClick={() => drafts.restore(draft)}>
              Bring it back
            </button>
            <button type="button" class="small" onClick={() => drafts.discard(draft)}>
              Discard
            </button>
          </div>
        </Notice>
      ))}
    </>
  );
}

function whomFor(choice: Choice): string {
  const hosts = choice.hosts.map(({ label }) => ({ label, value: label }));
  const targets = targetsOf({ ...choice, hosts });
  return targets ? ` for ${targetWords(targets, {}, 1)}` : "";
}
