import { useEffect, useState } from "preact/hooks";

export function CopyButton({ text }: { text: string }) {
  const [words, setWords] = useState("Copy");
  useEffect(() => setWords("Copy"), [text]);
  // A page that came over plain HTTP has no clipboard.
  if (!navigator.clipboard) return null;
  const copy = () =>
    navigator.clipboard.writeText(text).then(
      () => setWords("Copied"),
      () => setWords("Could not copy"),
    );
  return (
    <button type="button" class="small" aria-live="polite" onClick={copy}>
      {words}
    </button>
  );
}
