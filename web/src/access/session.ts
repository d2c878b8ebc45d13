// Who is signed in. The token lasts as long as a tab has it: a new tab gets it from an open one.

import { signal } from "@preact/signals";
import { ApiError, api, rejection, send, token } from "../api/client";
import type { Identity, Role } from "../api/types";
import { replace, route } from "../lib/router";
import { forgetAll } from "../lib/stored";

export const ROLES: Role[] = ["read", "run", "admin"];
export const identity = signal<Identity | null>(null);
export const isRedeeming = signal(false);

type Message = "ask" | "sign-out" | { token: string };
const tabs = new BroadcastChannel("qdispatch");
const tell = (message: Message) => tabs.postMessage(message);

export function may(role: Role): boolean {
  return identity.value !== null && ROLES.indexOf(identity.value.role) >= ROLES.indexOf(role);
}

export function startSession() {
  tabs.onmessage = ({ data }: MessageEvent<Message>) => {
    if (data === "sign-out") forgetAll();
    else if (data !== "ask") token.value ??= data.token;
    else if (token.value) tell({ token: token.value });
  };
  token.subscribe(() => {
    identity.value = null;
  });
  route.subscribe(({ path, params }) => {
    if (path !== "/sign-in") return;
    replace("/");
    const code = params.get("code");
    if (code) redeem(code);
  });
  if (!token.value) tell("ask");
}

export async function signIn(typed: string) {
  const bearer = typed.trim().replace(/^Bearer\s+/i, "");
  await send("GET", api(["whoami"]), { bearer }).catch((error) => {
    const isWrong = error instanceof ApiError && error.message.includes("wrong or missing");
    throw isWrong ? new Error("the server does not know that token") : error;
  });
  rejection.value = null;
  token.value = bearer;
  tell({ token: bearer });
}

/** Also forgets the SQL, since the next person at this browser may be someone else. */
export function signOut() {
  forgetAll();
  tell("sign-out");
}

/** Trades the code in the link that `qdispatch demo` prints for a token. */
async function redeem(code: string) {
  isRedeeming.value = true;
  try {
    const reply = await send<{ token: string }>("POST", "/demo/sign-in", {
      body: { code },
      bearer: "",
    });
    await signIn(reply.token);
  } catch (error) {
    rejection.value = `That link did not sign you in: ${(error as Error).message}.`;
  }
  isRedeeming.value = false;
}
