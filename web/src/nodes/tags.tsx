import { printable } from "../lib/text";

/** A node's tags, each a link to the nodes that have it. */
export function Tags({ tags, onRemove }: { tags: string[]; onRemove?(tag: string): void }) {
  return (
    <div class="chips">
      {tags.map((tag) => (
        <span key={tag} class="tag">
          <a class="name" href={`#/nodes?${new URLSearchParams({ tag })}`}>
            {printable(tag)}
          </a>
          {onRemove && (
            <button
              type="button"
              aria-label={`Remove the tag ${printable(tag)}`}
              onClick={() => onRemove(tag)}
            >
              ✕
            </button>
          )}
        </span>
      ))}
    </div>
  );
}
