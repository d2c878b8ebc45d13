import type { ComponentChildren } from "preact";
import { useId, useLayoutEffect, useRef } from "preact/hooks";
import { useAction } from "../lib/action";
import { Failure } from "./notice";

interface Props {
  title: string;
  isWide?: boolean;
  onClose(): void;
  children: ComponentChildren;
}

/** Open for as long as it is rendered. The browser keeps the focus inside, and closes it on Esc. */
export function Dialog({ title, isWide, onClose, children }: Props) {
  const dialog = useRef<HTMLDialogElement>(null);
  const id = useId();
  useLayoutEffect(() => {
    const element = dialog.current;
    element?.showModal();
    element?.querySelector<HTMLElement>("[data-first]")?.focus();
    // Closing gives the focus back, which removal alone would not.
    return () => element?.close();
  }, []);
  return (
    <dialog
      ref={dialog}
      class={isWide ? "large" : undefined}
      aria-labelledby={id}
      onClose={onClose}
    >
      <div class="stack">
        <div class="dialog-title">
          <h2 id={id}>{title}</h2>
          <button type="button" class="quiet" aria-label="Close" onClick={onClose}>
            ✕
          </button>
        </div>
        {children}
      </div>
    </dialog>
  );
}

interface ConfirmProps extends Props {
  verb: string;
  isDangerous?: boolean;
  act(): Promise<unknown>;
}

/** Asks first. The focus starts on the way out, so that a stray Enter does nothing. */
export function Confirm({ verb, isDangerous, act, children, ...dialog }: ConfirmProps) {
  const action = useAction();
  return (
    <Dialog {...dialog}>
      {children}
      <Failure error={action.error} />
      <div class="line buttons">
        <button type="button" data-first onClick={dialog.onClose}>
          Go back
        </button>
        <button
          type="button"
          class={isDangerous ? "primary danger" : "primary"}
          aria-busy={action.isBusy}
          onClick={() => action.run(() => act().then(dialog.onClose))}
        >
          {verb}
        </button>
      </div>
    </Dialog>
  );
}
