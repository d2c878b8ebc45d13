// What a screen shows while it has nothing else: loading, failed or empty.

import type { ComponentChildren } from "preact";
import { ApiError, isPassing } from "../api/client";
import type { Loaded } from "../lib/load";
import { causeOf } from "../lib/text";
import { Notice } from "./notice";

export function Empty({ title, children }: { title: string; children?: ComponentChildren }) {
  return (
    <div class="card empty">
      <h2>{title}</h2>
      <div>{children}</div>
    </div>
  );
}

export function Loading() {
  return (
    <p class="loading" role="status">
      Loading…
    </p>
  );
}

/** Its children once there is a value. A value that could not be refreshed stays, and says so. */
export function Await<T>(props: { loaded: Loaded<T>; children(value: T): ComponentChildren }) {
  const { value, error, reload } = props.loaded;
  return (
    <>
      {error ? (
        <Notice tone="bad">
          {causeOf(error)} {value !== undefined && "What you see may be out of date. "}
          {isPassing(error) && "Trying again…"}
          {!isPassing(error) && !(error instanceof ApiError && error.status === 404) && (
            <button type="button" class="link" onClick={reload}>
              Try again
            </button>
          )}
        </Notice>
      ) : null}
      {value === undefined ? !error && <Loading /> : props.children(value)}
    </>
  );
}
