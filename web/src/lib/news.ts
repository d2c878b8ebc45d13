// How things ended that the user did not stay for. It shows on every screen until it is dismissed.

import { signal } from "@preact/signals";
import { owner } from "./stored";

export interface News {
  tone: "good" | "warn" | "bad";
  words: string;
  /** Where to see more. */
  address?: string;
}

export const news = signal<News[]>([]);
owner.subscribe(() => {
  news.value = [];
});

export function announce(item: News) {
  if (owner.peek()) news.value = [...news.peek(), item];
}
