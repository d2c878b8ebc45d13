import { api, sendForText } from "../api/client";
import { type Answer, answerOf } from "./answer";
import { Scanner } from "./scanner";

/** A page of a query's results. */
export async function readAnswers(id: string, after?: string, signal?: AbortSignal) {
  const url = api(["queries", id, "results"], { after, limit: 1000 });
  const page = new Scanner(await sendForText("GET", url, { signal }));
  const answers: Answer[] = [];
  let hasMore = false;
  page.each(() => {
    const key = page.text();
    if (key === "items") page.each(() => answers.push(answerOf(page.raw())));
    else if (page.raw() !== "null" && key === "next") hasMore = true;
  });
  return { answers, hasMore };
}
