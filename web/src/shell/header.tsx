import { identity, may, signOut } from "../access/session";
import type { Role } from "../api/types";
import { Pulse } from "../health/pulse";
import { route } from "../lib/router";
import { targetWords } from "../targets/words";

const LINKS: [string, string, Role][] = [
  ["/", "New query", "run"],
  ["/queries", "Queries", "read"],
  ["/nodes", "Nodes", "read"],
  ["/carves", "Carves", "admin"],
  ["/tokens", "Tokens", "admin"],
  ["/audit", "Audit", "admin"],
  ["/health", "Health", "read"],
];

export function Header() {
  const [, section] = route.value.path.split("/");
  const here = section || may("run") ? `/${section}` : "/queries";
  const tags = identity.value?.tag_list;
  const team = tags && `only ${targetWords({ tag_list: tags })}`;
  return (
    <header>
      <a class="brand" href="#/">
        <img src="page/icon.svg" alt="" width="24" height="24" />
        qdispatch
      </a>
      <nav aria-label="Main">
        {LINKS.filter(([, , role]) => may(role)).map(([path, words]) => (
          <a key={path} href={`#${path}`} aria-current={path === here ? "page" : undefined}>
            {words}
          </a>
        ))}
      </nav>
      <div class="line account">
        <Pulse />
        <span class="who" title={team}>
          {identity.value?.name} · {identity.value?.role}
          {team && ` · ${team}`}
        </span>
        <button type="button" class="small quiet" onClick={signOut}>
          Sign out
        </button>
      </div>
    </header>
  );
}
