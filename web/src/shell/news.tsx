import { news } from "../lib/news";
import { Notice } from "../ui/notice";

export function NewsList() {
  return (
    <div class="news stack">
      {news.value.map((item, place) => (
        <Notice key={place} tone={item.tone}>
          <p class="grow">
            {item.words} {item.address && <a href={`#${item.address}`}>Go there</a>}
          </p>
          <button
            type="button"
            class="small"
            onClick={() => {
              news.value = news.value.filter((other) => other !== item);
            }}
          >
            Dismiss
          </button>
        </Notice>
      ))}
    </div>
  );
}
