import type { ComponentChildren } from "preact";
import { useEffect, useId, useRef, useState } from "preact/hooks";
import { param, setParam } from "../lib/router";

export function Form(props: { class?: string; onSubmit(): void; children: ComponentChildren }) {
  return (
    <form
      class={props.class}
      onSubmit={(event) => {
        event.preventDefault();
        props.onSubmit();
      }}
    >
      {props.children}
    </form>
  );
}

interface SelectProps {
  label: string;
  /** Whether the label is on screen, and not only spoken. */
  isLabelled?: boolean;
  /** Each value with its words. */
  options: Record<string, string>;
  value: string;
  onChange(value: string): void;
}

export function Select({ label, isLabelled, options, value, onChange }: SelectProps) {
  const id = useId();
  return (
    <div class="field">
      <label for={id} class={isLabelled ? undefined : "spoken"}>
        {label}
      </label>
      <select id={id} value={value} onChange={(event) => onChange(event.currentTarget.value)}>
        {Object.entries(options).map(([value, words]) => (
          <option key={value} value={value}>
            {words}
          </option>
        ))}
      </select>
    </div>
  );
}

export function Check(props: { label: string; isOn: boolean; onChange(isOn: boolean): void }) {
  return (
    <label class="check">
      <input
        type="checkbox"
        checked={props.isOn}
        onChange={(event) => props.onChange(event.currentTarget.checked)}
      />
      {props.label}
    </label>
  );
}

export function NameBox({ name, onChange }: { name: string; onChange(name: string): void }) {
  return (
    <input
      class="inline"
      aria-label="Name"
      placeholder="A name, to find it by"
      autocomplete="off"
      maxLength={256}
      value={name}
      onInput={(event) => onChange(event.currentTarget.value)}
    />
  );
}

/** The value, once it has stopped changing. */
export function useSettled<T>(value: T): T {
  const [settled, setSettled] = useState(value);
  useEffect(() => {
    const timer = setTimeout(() => setSettled(value), 150);
    return () => clearTimeout(timer);
  }, [value]);
  return settled;
}

/** A box whose text is one of the address's parameters. */
export function SearchBox(props: { label: string; param: string }) {
  const inAddress = param(props.param);
  const [text, setText] = useState(inAddress);
  const settled = useSettled(text);
  // What the box wrote there must not come back, over what has been typed since.
  const known = useRef(inAddress);
  useEffect(() => {
    if (inAddress !== known.current) setText(inAddress);
    known.current = inAddress;
  }, [inAddress]);
  useEffect(() => {
    known.current = settled;
    if (settled !== param(props.param)) setParam(props.param, settled);
  }, [settled]);
  return (
    <input
      type="search"
      class="search"
      aria-label={props.label}
      placeholder={props.label}
      aria-keyshortcuts="/"
      spellcheck={false}
      maxLength={1000}
      value={text}
      onInput={(event) => setText(event.currentTarget.value)}
    />
  );
}
