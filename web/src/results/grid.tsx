import { useId, useLayoutEffect, useRef, useState } from "preact/hooks";
import { keepScroll, recall, remember } from "../lib/place";
import { route } from "../lib/router";
import { clipped, nameOf, printable } from "../lib/text";
import { cellOf, type Line, type Snapshot } from "./table";
import { HOST, type Order } from "./view";

/** In pixels, as in results.css. */
const LINE_HEIGHT = 32;
const SPARE_LINES = 8;

interface Props {
  /** What the place in it is remembered under. */
  name: string;
  table: Snapshot;
  lines: Line[];
  order: Order | null;
  onSort(column: number): void;
  onOpen(line: Line): void;
}

/** The lines, of which only those in sight are in the document. */
export function Grid({ name, table, lines, order, onSort, onOpen }: Props) {
  const id = useId();
  const frame = useRef<HTMLDivElement>(null);
  const [top, setTop] = useState(0);
  const [chosen, setChosen] = useState(recall(`line ${name}`) ?? 0);
  remember(`line ${name}`, chosen);
  const active = Math.min(chosen, lines.length - 1);
  const first = Math.max(0, Math.min(top, lines.length) - SPARE_LINES);
  const inSight = lines.slice(first, top + Math.ceil(innerHeight / LINE_HEIGHT) + SPARE_LINES);

  // It fills the rest of the window, so that the page needs no scroll bar of its own.
  useLayoutEffect(() => {
    const above = (frame.current?.getBoundingClientRect().top ?? 0) + scrollY;
    frame.current?.style.setProperty("--above", `${Math.round(above)}px`);
  });

  useLayoutEffect(() => {
    const element = frame.current;
    if (element?.firstElementChild)
      return keepScroll(`grid ${name}`, element, element.firstElementChild);
  }, [route.value.step]);

  const onKeyDown = (event: KeyboardEvent) => {
    const element = frame.current;
    if (!element || event.target !== event.currentTarget) return;
    const page = Math.max(1, Math.floor(element.clientHeight / LINE_HEIGHT) - 1);
    const steps = { ArrowDown: 1, ArrowUp: -1, PageDown: page, PageUp: -page };
    const step = { ...steps, Home: -lines.length, End: lines.length }[event.key];
    const line = lines[active];
    if (event.key === "Enter" && line) onOpen(line);
    else if (step) {
      const next = Math.max(0, Math.min(active + step, lines.length - 1));
      const [least, most] = [(next + 2) * LINE_HEIGHT - element.clientHeight, next * LINE_HEIGHT];
      element.scrollTop = Math.max(least, Math.min(element.scrollTop, most));
      setChosen(next);
    } else return;
    event.preventDefault();
  };

  const { names } = table.columns;
  const width = (length: number) => Math.min(Math.max(length, 6), 60) + 4;
  const widths = [
    width(Math.min(table.hostLength, 32)),
    ...names.map((name, column) => width(Math.max(name.length + 2, table.lengths[column] ?? 0))),
  ];
  const heading = (name: string, column: number) => (
    <th key={column} aria-sort={sortOf(order, column)} style={{ width: `${widths[column + 1]}ch` }}>
      <button
        type="button"
        title={printable(clipped(name, 200))}
        onClick={() => {
          onSort(column);
          setChosen(0);
          frame.current?.scrollTo({ top: 0 });
        }}
      >
        {printable(clipped(name, 60))}
      </button>
    </th>
  );

  return (
    <div
      ref={frame}
      class="card flush grid"
      onScroll={(event) => setTop(Math.floor(event.currentTarget.scrollTop / LINE_HEIGHT))}
    >
      <table
        // biome-ignore lint/a11y/noNoninteractiveElementToInteractiveRole: ARIA builds a grid on a table
        role="grid"
        tabIndex={0}
        aria-label="Results"
        aria-rowcount={lines.length + 1}
        aria-activedescendant={`${id}-${active}`}
        style={{ minWidth: `${widths.reduce((sum, width) => sum + width)}ch` }}
        onKeyDown={onKeyDown}
      >
        <thead>
          <tr aria-rowindex={1}>
            {heading("Node", HOST)}
            {names.map(heading)}
            <td />
          </tr>
        </thead>
        <tbody>
          <Gap lines={first} />
          {inSight.map((line, offset) => (
            <tr
              key={first + offset}
              id={`${id}-${first + offset}`}
              aria-rowindex={first + offset + 2}
              aria-selected={first + offset === active}
              onClick={() => {
                setChosen(first + offset);
                if (getSelection()?.isCollapsed !== false) onOpen(line);
              }}
            >
              <Cells line={line} columns={names.length} />
            </tr>
          ))}
          <Gap lines={lines.length - first - inSight.length} />
        </tbody>
      </table>
    </div>
  );
}

function sortOf(order: Order | null, column: number) {
  if (order?.column !== column) return undefined;
  return order.isDescending ? "descending" : "ascending";
}

function Gap({ lines }: { lines: number }) {
  return lines > 0 ? <tr class="gap" style={{ height: `${lines * LINE_HEIGHT}px` }} /> : null;
}

function Cells({ line, columns }: { line: Line; columns: number }) {
  const shown = (text = "") => printable(clipped(text, 120));
  return (
    <>
      <th scope="row">{nameOf(line.result)}</th>
      {line.shape ? (
        Array.from({ length: columns + 1 }, (_, column) => (
          <td key={column}>{shown(cellOf(line, column))}</td>
        ))
      ) : (
        <td class="none" colSpan={columns + 1}>
          no rows
        </td>
      )}
    </>
  );
}
