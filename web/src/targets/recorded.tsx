import { useState } from "preact/hooks";

const AT_FIRST = 8;

/** The target of a query or a carve, from a function that names so many of each list's values. */
export function RecordedTarget({ words }: { words(most: number): string }) {
  const [most, setMost] = useState(AT_FIRST);
  return (
    <p class="target">
      <span class="muted">Target:</span> {words(most)}{" "}
      {words(most) !== words(most + 1) && (
        <button type="button" class="link" onClick={() => setMost(Infinity)}>
          Show all
        </button>
      )}
    </p>
  );
}

/** For a search that found nothing, which must not read as "that host was never asked". */
export function SearchedNames() {
  return (
    <p>
      This does not show that a host was never asked: it may have been reached by a tag, or be one
      of over 20 that were picked. A <a href="#/nodes">node's own page</a> lists all that it was
      asked.
    </p>
  );
}
