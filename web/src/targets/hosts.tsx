import { useId, useState } from "preact/hooks";
import { api, get } from "../api/client";
import type { List, Node } from "../api/types";
import { useLoad } from "../lib/load";
import { causeOf, hostOf, listed, nameOf, printable } from "../lib/text";
import { useSettled } from "../ui/form";
import { type Host, pickedHost } from "./choice";
import { HostChips } from "./host-chips";
import { platformName } from "./words";

interface Props {
  hosts: Host[];
  /** Those of them that no node has. */
  unknown: Host[];
  onChange(hosts: Host[]): void;
}

function typedHosts(text: string): Host[] {
  return listed(text).map((value) => ({ value, label: value }));
}

/** A search for hosts, which also takes a whole name or a pasted list. */
export function Hosts({ hosts, unknown, onChange }: Props) {
  const id = useId();
  const [text, setText] = useState("");
  const [active, setActive] = useState(-1);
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
  };
  // What was typed means just that. A node with a similar name is another machine.
  const addTyped = () => add(typedHosts(text));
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
    const names = typedHosts(event.clipboardData?.getData("text") ?? "");
    if (names.length < 2) return;
    event.preventDefault();
    add(names);
  };

  return (
    <>
      <HostChips hosts={hosts} marked={unknown} mark="unknown" onChange={onChange} />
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
    </>
  );
}
