// The reader's place at each step of the history, for when Back returns to it.

import { effect } from "@preact/signals";
import { route } from "./router";
import { owner, stored } from "./stored";

const MOST_SAVED = 200;

const saved = stored<[string, number][]>("places", [], "tab");
let places = new Map<string, number>();
effect(() => {
  places = new Map(owner.value ? saved.value : []);
});
addEventListener("pagehide", () => {
  saved.value = [...places].slice(-MOST_SAVED);
});
// The browser would do it before the screen has read what it shows.
history.scrollRestoration = "manual";

export function recall(name: string): number | undefined {
  return places.get(`${route.peek().step} ${name}`);
}

export function remember(name: string, value: number) {
  places.set(`${route.peek().step} ${name}`, value);
}

/**
 * Scrolls to where the reader was, as soon as there is that much to show, unless they move first.
 * From then on it remembers where they are. It gives a function that stops it.
 */
export function keepScroll(name: string, frame: HTMLElement, content: Element): () => void {
  const wanted = recall(name) ?? 0;
  const { step } = route.peek();
  let isRestoring = true;
  const growth = new ResizeObserver(() => restore());
  const settle = () => {
    isRestoring = false;
    growth.disconnect();
  };
  const restore = () => {
    frame.scrollTop = wanted;
    if (frame.scrollTop >= wanted - 1) settle();
  };
  const onScroll = () => {
    if (!isRestoring && route.peek().step === step) remember(name, frame.scrollTop);
  };
  growth.observe(content);
  restore();

  const stopping = new AbortController();
  const options = { signal: stopping.signal, passive: true };
  for (const move of ["wheel", "pointerdown", "keydown"]) addEventListener(move, settle, options);
  const scroller = frame === document.documentElement ? document : frame;
  scroller.addEventListener("scroll", onScroll, options);
  // A scroll is reported a frame late, and a link can be followed sooner.
  addEventListener("click", onScroll, { ...options, capture: true });
  return () => {
    settle();
    stopping.abort();
  };
}
