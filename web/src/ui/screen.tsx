import type { ComponentChildren } from "preact";
import { useEffect } from "preact/hooks";

interface Props {
  title: string;
  /** Beside the title. */
  badge?: ComponentChildren;
  /** Under the title. */
  about?: ComponentChildren;
  actions?: ComponentChildren;
  children: ComponentChildren;
}

export function Screen({ title, badge, about, actions, children }: Props) {
  useEffect(() => {
    document.title = `${title} · qdispatch`;
  }, [title]);
  return (
    <>
      <div class="heading">
        <h1>{title}</h1>
        {badge}
        {about && <p class="muted">{about}</p>}
        {actions && <div class="line actions">{actions}</div>}
      </div>
      {children}
    </>
  );
}
