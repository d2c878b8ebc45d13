import type { ComponentChildren } from "preact";
import { useId, useLayoutEffect, useRef, useState } from "preact/hooks";
import { useAction } from "../lib/action";
import { Failure, Notice } from "./notice";

interface Props {
  title: string;
  isWide?: boolean;
  /** Whether it stays open although Esc is pressed. */
  isHeld?: boolean;
  onClose(): void;
  children: ComponentChildren;
}

/** Open for as long as it is rendered. The browser keeps the focus inside, and closes it on Esc. */
export function Dialog({ title, isWide, isHeld, onClose, children }: Props) {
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
      onClose={({ currentTarget }) => {
        if (!currentTarget.isConnected) return;
        onClose();
        if (isHeld) currentTarget.showModal();
      }}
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
  const action = useAction(`“${verb}”`);
  const [isTooLate, setIsTooLate] = useState(false);
  const goBack = action.isBusy ? () => setIsTooLate(true) : dialog.onClose;
  return (
    <Dialog {...dialog} isHeld={action.isBusy} onClose={goBack}>
      {children}
      {isTooLate && action.isBusy && (
        <Notice tone="warn">It is too late to go back: the request has been sent.</Notice>
      )}
      <Failure error={action.error} />
      <div class="line buttons">
        <button type="button" data-first onClick={goBack}>
          Go back
        </button>
        <button
          type="button"
          class={isDangerous ? "primary danger" : "primary"}
          aria-busy={action.isBusy}
          onClick={() =>
            action.run(() => act().then(dialog.onClose)).then(() => setIsTooLate(false))
          }
        >
          {verb}
        </button>
      </div>
    </Dialog>
  );
}

/** A button for what cannot be undone, and its question. */
export function DangerButton({
  label,
  ...confirm
}: { label: string } & Omit<ConfirmProps, "onClose">) {
  const [isAsking, setIsAsking] = useState(false);
  return (
    <>
      <button type="button" class="danger" onClick={() => setIsAsking(true)}>
        {label}
      </button>
      {isAsking && <Confirm {...confirm} isDangerous onClose={() => setIsAsking(false)} />}
    </>
  );
}
