import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { announce } from "./news";
import { route } from "./router";
import { causeOf } from "./text";

export interface Action {
  isBusy: boolean;
  error: unknown;
  /** Does nothing while an earlier call is under way, so a double click acts once. */
  run(work: () => Promise<unknown>): Promise<void>;
  /** Forgets the error. */
  dismiss(): void;
  /** Whether the part of the screen that began it is still there to show how it ends. */
  isWatched(): boolean;
}

/**
 * Something that the user asked for, which takes time and may fail. If they have left by then, the
 * failure is announced, as that of `what`.
 */
export function useAction(what: string): Action {
  const [state, setState] = useState({ isBusy: false, error: null as unknown });
  const isRunning = useRef(false);
  const isMounted = useRef(true);
  useLayoutEffect(
    () => () => {
      isMounted.current = false;
    },
    [],
  );
  const run = async (work: () => Promise<unknown>) => {
    if (isRunning.current) return;
    isRunning.current = true;
    setState({ isBusy: true, error: null });
    const address = route.peek().path;
    const error = await work().then(
      () => null,
      (error) => error,
    );
    isRunning.current = false;
    if (isMounted.current) setState({ isBusy: false, error });
    else if (error) announce({ tone: "bad", words: `${what} failed. ${causeOf(error)}`, address });
  };
  return {
    ...state,
    run,
    dismiss: () => setState((old) => ({ ...old, error: null })),
    isWatched: () => isMounted.current,
  };
}
