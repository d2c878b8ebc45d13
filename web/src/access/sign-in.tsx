import { useEffect, useRef } from "preact/hooks";
import { rejection } from "../api/client";
import { useAction } from "../lib/action";
import { Form } from "../ui/form";
import { Failure, Notice } from "../ui/notice";
import { signIn } from "./session";

export function SignIn() {
  const field = useRef<HTMLInputElement>(null);
  const action = useAction("Signing in");
  useEffect(() => {
    document.title = "Sign in · qdispatch";
    field.current?.focus();
  }, []);
  return (
    <main class="sign-in">
      <Form
        class="card stack"
        onSubmit={() => action.run(() => signIn(field.current?.value ?? ""))}
      >
        <img src="page/icon.svg" alt="" width="44" height="44" />
        <h1>Sign in to qdispatch</h1>
        {rejection.value && !action.error && <Notice tone="warn">{rejection.value}</Notice>}
        <label class="field">
          API token
          <input ref={field} type="password" required maxLength={4096} autocomplete="off" />
        </label>
        <Failure error={action.error} />
        <button type="submit" class="primary" aria-busy={action.isBusy}>
          Sign in
        </button>
        <p class="hint">
          An admin can make you a token. On a new server, the first one is in the file{" "}
          <code>qdispatch-data/api-token</code>.
        </p>
      </Form>
    </main>
  );
}
