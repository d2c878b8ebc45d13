import { useRef, useState } from "preact/hooks";

export interface Action {
  isBusy: boolean;
  error: unknown;
  /** Does nothing while an earlier call is under way, so a double click acts once. */
  run(work: () => Promise<unknown>): Promise<void>;
  /** Forgets the error. */
  dismiss(): void;
}

/** Something that the user asked for, which takes time and may fail. */
export function useAction(): Action {
  const [state, setState] = useState({ isBusy: false, error: null as unknown });
  const isRunning = useRef(false);
  const run = async (work: () => Promise<unknown>) => {
    if (isRunning.current) return;
    isRunning.current = true;
    setState({ isBusy: true, error: null });
    const error = await work().then(
      () => null,
      (error) => error,
    );
    isRunning.current = false;
    setState({ isBusy: false, error });
  };
  return { ...state, run, dismiss: () => setState((old) => ({ ...old, error: null })) };
}
