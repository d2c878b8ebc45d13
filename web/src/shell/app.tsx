import { useEffect, useRef } from "preact/hooks";
import { identity, isRedeeming, signOut } from "../access/session";
import { SignIn } from "../access/sign-in";
import { api, get, token } from "../api/client";
import type { Identity } from "../api/types";
import { useLoad } from "../lib/load";
import { route } from "../lib/router";
import { Await, Loading } from "../ui/states";
import { Header } from "./header";
import { CurrentScreen } from "./screens";

export function App() {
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
  const { path } = route.value;
  // As after loading a page, unless the screen has put the focus somewhere better.
  useEffect(() => {
    scrollTo(0, 0);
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
        <CurrentScreen key={path} path={path} />
      </main>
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
