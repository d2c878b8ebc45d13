import { useEffect, useLayoutEffect, useRef } from "preact/hooks";
import { identity, isAway, isRedeeming, signOut } from "../access/session";
import { SignIn } from "../access/sign-in";
import { api, get, token } from "../api/client";
import type { Identity } from "../api/types";
import { Trouble } from "../health/pulse";
import { useLoad } from "../lib/load";
import { keepScroll } from "../lib/place";
import { route } from "../lib/router";
import { Await, Loading } from "../ui/states";
import { Header } from "./header";
import { NewsList } from "./news";
import { CurrentScreen } from "./screens";

export function App() {
  if (isAway.value) return null;
  if (isRedeeming.value) return <Loading />;
  if (!token.value) return <SignIn />;
  return identity.value ? <SignedIn /> : <Identifying key={token.value} />;
}

function Identifying() {
  const loaded = useLoad("whoami", async (signal) => {
    identity.value = await get<Identity>(api(["whoami"]), signal);
  });
  return (
    <main>
      <Await loaded={loaded}>{() => null}</Await>
      {loaded.error ? (
        <p>
          <button type="button" onClick={signOut}>
            Sign out
          </button>
        </p>
      ) : null}
    </main>
  );
}

function SignedIn() {
  const main = useRef<HTMLElement>(null);
  const { path, step } = route.value;
  useLayoutEffect(() => keepScroll("page", document.documentElement, document.body), [step]);
  // As after loading a page, unless the screen has put the focus somewhere better.
  useEffect(() => {
    if (!main.current?.contains(document.activeElement))
      main.current?.focus({ preventScroll: true });
  }, [path]);
  useEffect(() => {
    addEventListener("keydown", searchOnSlash);
    return () => removeEventListener("keydown", searchOnSlash);
  }, []);
  return (
    <>
      <Header />
      <main ref={main} tabIndex={-1}>
        <Trouble />
        <CurrentScreen key={path} path={path} />
      </main>
      <NewsList />
    </>
  );
}

function searchOnSlash(event: KeyboardEvent) {
  const [target] = event.composedPath();
  const isTyping = target instanceof Element && target.closest("input, select, [contenteditable]");
  const box = document.querySelector<HTMLElement>("[aria-keyshortcuts='/']");
  if (event.key !== "/" || event.ctrlKey || event.metaKey || isTyping || !box) return;
  event.preventDefault();
  box.focus();
}
