import { useId, useState } from "preact/hooks";
import { api, get } from "../api/client";
import type { List, Node } from "../api/types";
import { counted } from "../lib/format";
import { useLoad } from "../lib/load";
import { causeOf, clipped, hostOf, nameOf, printable } from "../lib/text";
import { useSettled } from "../ui/form";
import { Notice } from "../ui/notice";
import { type Host, pickedHost } from "./choice";
import { HostChips } from "./host-chips";
import { hostsIn } from "./pasted";
import { platformName } from "./words";

interface Props {
  hosts: Host[];
  /** Those of them that no node has. */
  unknown: Host[];
  onChange(hosts: Host[]): void;
}

/** A search for hosts, which also takes a whole name or a pasted list. */
export function Hosts({ hosts, unknown, onChange }: Props) {
  const id = useId();
  const [text, setText] = useState("");
  const [active, setActive] = useState(-1);
  /** How the last paste was read, if that needs saying. */
  const [note, setNote] = useState<{ tone: "plain" | "bad"; words: string } | null>(null);
  const search = useSettled(text).trim();
  const found = useLoad(search, async (signal) =>
    search ? (await get<List<Node>>(api(["nodes"], { search, limit: 8 }), signal)).items : [],
  );
  const nodes = (text.trim() && found.value) || [];
  const isCurrent = search === text.trim() && !found.isStale;
  const isShared = (node: Node) => nodes.some((it) => it !== node && hostOf(it) === hostOf(node));

  const add = (more: Host[]) => {
    onChange([...new Map([...hosts, ...more].map((host) => [host.value, host])).values()]);
    setText("");
    setActive(-1);
    setNote(null);
  };
  // What was typed means just that. A node with a similar name is another machine.
  const addText = (text: string) => {
    try {
      const { hosts, heading } = hostsIn(text);
      if (hosts.length) add(hosts.map((value) => ({ value, label: value })));
      if (!heading) return;
      const under = `under the heading “${printable(clipped(heading, 60))}”`;
      setNote({ tone: "plain", words: `Read ${counted(hosts.length, "host")} ${under}.` });
    } catch (error) {
      const words = `No host was added. ${causeOf(error)} Paste just the column of hosts.`;
      setNote({ tone: "bad", words });
    }
  };
  const addTyped = () => addText(text);
  const addChosen = () => (nodes[active] ? add([pickedHost(nodes[active])]) : addTyped());
  const onKeyDown = (event: KeyboardEvent) => {
    if (!text.trim()) return;
    if (event.key === "ArrowDown") setActive(Math.min(active + 1, nodes.length - 1));
    else if (event.key === "ArrowUp") setActive(Math.max(active - 1, -1));
    else if (event.key === "Enter") addChosen();
    else if (event.key === "Escape") setText("");
    else return;
    event.preventDefault();
  };
  const onPaste = (event: ClipboardEvent) => {
    const pasted = event.clipboardData?.getData("text") ?? "";
    // One value may be the start of a search.
    if (!/[\r\n\t,;]/.test(pasted.trim())) return;
    event.preventDefault();
    addText(pasted);
  };

  return (
    <>
      <HostChips
        hosts={hosts}
        marked={unknown}
        mark="unknown"
        onChange={(hosts) => {
          setNote(null);
          onChange(hosts);
        }}
      />
      <div class="combo">
        <input
          class="inline"
          role="combobox"
          aria-label="Find a host"
          aria-expanded={nodes.length > 0}
          aria-controls={id}
          aria-activedescendant={nodes[active] && `${id}-${active}`}
          placeholder="Find a host, or paste a list"
          autocomplete="off"
          spellcheck={false}
          value={text}
          onInput={(event) => {
            setText(event.currentTarget.value);
            setActive(-1);
          }}
          onKeyDown={onKeyDown}
          onPaste={onPaste}
          // A name that is left in the box must count, or more nodes would be asked than were meant.
          onBlur={() => text.trim() && document.hasFocus() && addTyped()}
        />
        <div id={id} class="options" role="listbox" aria-label="Hosts found">
          {nodes.map((node, place) => (
            <div
              key={node.id}
              id={`${id}-${place}`}
              role="option"
              tabIndex={-1}
              aria-selected={place === active}
              onMouseDown={(event) => {
                event.preventDefault();
                add([pickedHost(node)]);
              }}
            >
              <span class="name">{nameOf(node)}</span>
              {isShared(node) && <code class="name muted">{printable(node.host_identifier)}</code>}
              <span class="muted">{printable(platformName(node.platform))}</span>
            </div>
          ))}
          {search && isCurrent && !nodes.length && (
            <div class="muted">{found.error ? causeOf(found.error) : "No host matches."}</div>
          )}
        </div>
      </div>
      {note && (note.tone === "bad" || hosts.length > 0) && (
        <Notice tone={note.tone}>{note.words}</Notice>
      )}
    </>
  );
}
