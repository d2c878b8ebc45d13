import {
  acceptCompletion,
  autocompletion,
  closeCompletion,
  completeFromList,
  ifNotIn,
  moveCompletionSelection,
  startCompletion,
} from "@codemirror/autocomplete";
import { defaultKeymap, history, historyKeymap } from "@codemirror/commands";
import { bracketMatching, syntaxHighlighting } from "@codemirror/language";
import {
  EditorView,
  highlightSpecialChars,
  keymap,
  lineNumbers,
  placeholder,
} from "@codemirror/view";
import { useLayoutEffect, useRef } from "preact/hooks";
import { language } from "./language";
import { TABLES } from "./tables";
import { colours, theme } from "./theme";

/** The screen runs the query. Here the key must only end the typing, and not break the line. */
function finish(view: EditorView): boolean {
  closeCompletion(view);
  return true;
}

const keys = keymap.of([
  { key: "Ctrl-Enter", run: finish },
  { key: "Meta-Enter", run: finish },
  // Enter never completes a word, and Tab leaves the editor unless it does.
  { key: "Tab", run: acceptCompletion },
  { key: "Ctrl-Space", run: startCompletion },
  { key: "Escape", run: closeCompletion },
  { key: "ArrowDown", run: moveCompletionSelection(true) },
  { key: "ArrowUp", run: moveCompletionSelection(false) },
  ...defaultKeymap,
  ...historyKeymap,
]);

// The shortest first, since that is usually the main one: `processes` before `process_envs`.
const complete = completeFromList(TABLES.map((label) => ({ label, boost: -label.length })));
const tables = ifNotIn(["String", "LineComment", "BlockComment"], (context) =>
  context.matchBefore(/\b(from|join)\s+\w*/i) ? complete(context) : null,
);

export function Editor({ sql, onChange }: { sql: string; onChange(sql: string): void }) {
  const host = useRef<HTMLDivElement>(null);
  const view = useRef<EditorView | null>(null);

  useLayoutEffect(() => {
    // In a shadow root CodeMirror needs no <style>, which the Content-Security-Policy forbids.
    const root = host.current?.attachShadow({ mode: "open" });
    const editor = new EditorView({
      doc: sql,
      selection: { anchor: sql.replace(/\r\n/g, "\n").length },
      parent: root,
      root,
      extensions: [
        keys,
        history(),
        lineNumbers(),
        bracketMatching(),
        highlightSpecialChars(),
        placeholder("SQL for the nodes to run"),
        autocompletion({ override: [tables], defaultKeymap: false, icons: false }),
        language,
        syntaxHighlighting(colours),
        theme,
        EditorView.lineWrapping,
        EditorView.contentAttributes.of({ "aria-label": "SQL" }),
        EditorView.updateListener.of(({ docChanged, state }) => {
          if (docChanged) onChange(state.doc.toString());
        }),
      ],
    });
    view.current = editor;
    editor.focus();
    return () => editor.destroy();
  }, []);

  useLayoutEffect(() => {
    const editor = view.current;
    if (!editor || editor.state.doc.eq(editor.state.toText(sql))) return;
    const insert = editor.state.toText(sql);
    const changes = { from: 0, to: editor.state.doc.length, insert };
    editor.dispatch({ changes, selection: { anchor: insert.length } });
    editor.focus();
  }, [sql]);

  return <div ref={host} class="editor" />;
}
