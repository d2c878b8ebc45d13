// Who is signed in. Only tabs hold a token, so it lasts as long as one of them is open. The browser
// holds the ids of the sign-ins that stand, so a tab that was away can tell that its own has ended.

import { signal } from "@preact/signals";
import { ApiError, api, rejection, send, token } from "../api/client";
import type { Identity, Role } from "../api/types";
import { randomKey } from "../lib/random";
import { replace, route } from "../lib/router";
import { clear, PREFIX, read, write } from "../lib/storage";
import { owner } from "../lib/stored";

export const ROLES: Role[] = ["read", "run", "admin"];
export const identity = signal<Identity | null>(null);
export const isRedeeming = signal(false);
/** While the page is in the back/forward cache, where it must hold nothing to show. */
export const isAway = signal(false);

const MOST_SIGN_INS = 50;

interface Session {
  /** Null if the browser would not store it. */
  id: string | null;
  token: string;
}
/** A tab is "new" until it first has a session. After that, only signing in gives it another. */
let session: Session | "new" | "ended" = read("tab", "session") ?? "new";

type Message = "sign-out" | { asks: string } | { answers: string; session: Session };
const tabs = new BroadcastChannel(PREFIX);
const tell = (message: Message) => tabs.postMessage(message);

export function may(role: Role): boolean {
  return identity.value !== null && ROLES.indexOf(identity.value.role) >= ROLES.indexOf(role);
}

function signIns(): (string | null)[] {
  return read("browser", "sign-ins") ?? [];
}

function become(next: Session | "ended") {
  session = next;
  write("tab", "session", next);
  token.value = next === "ended" ? null : next.token;
}

/** Also forgets the drafts, since the next person at this browser may be someone else. */
function leave() {
  clear("tab");
  become("ended");
}

function leaveIfSignedOut() {
  if (typeof session === "object" && session.id && !signIns().includes(session.id)) leave();
}

export function startSession() {
  leaveIfSignedOut();
  if (typeof session === "object") token.value = session.token;
  token.subscribe((now) => {
    identity.value = null;
    if (!now && typeof session === "object") become("ended");
  });
  identity.subscribe((now) => {
    owner.value = now?.name ?? null;
  });

  addEventListener("storage", leaveIfSignedOut);
  addEventListener("pagehide", () => {
    isAway.value = true;
  });
  addEventListener("pageshow", ({ persisted }) => {
    if (!persisted) return;
    leaveIfSignedOut();
    // The token may have been revoked meanwhile.
    identity.value = null;
    isAway.value = false;
  });

  route.subscribe(({ path, params }) => {
    if (path !== "/sign-in") return;
    replace("/");
    const code = params.get("code");
    if (code) redeem(code);
  });
  shareWithNewTabs();
}

/** A new tab gets the latest sign-in, from a tab that has it. */
function shareWithNewTabs() {
  const question = randomKey();
  const isLatest = ({ id }: Session) => id === (signIns().at(-1) ?? null);
  tabs.onmessage = ({ data }: MessageEvent<Message>) => {
    if (data === "sign-out") leave();
    else if ("asks" in data) {
      if (typeof session === "object" && isLatest(session)) tell({ answers: data.asks, session });
    } else if (data.answers === question && session === "new" && isLatest(data.session)) {
      become(data.session);
    }
  };
  if (session === "new") tell({ asks: question });
}

export async function signIn(typed: string) {
  const bearer = typed.trim().replace(/^Bearer\s+/i, "");
  await send("GET", api(["whoami"]), { bearer }).catch((error) => {
    const isWrong = error instanceof ApiError && error.message.includes("wrong or missing");
    throw isWrong ? new Error("the server does not know that token") : error;
  });
  const id = randomKey();
  write("browser", "sign-ins", [...signIns(), id].slice(-MOST_SIGN_INS));
  rejection.value = null;
  become({ id: signIns().includes(id) ? id : null, token: bearer });
}

/** Of every tab. */
export function signOut() {
  leave();
  clear("browser");
  tell("sign-out");
}

/** Trades the code in the link that `qdispatch demo` prints for a token. */
async function redeem(code: string) {
  isRedeeming.value = true;
  try {
    const reply = await send<{ token: string }>("POST", "demo/sign-in", {
      body: { code },
      bearer: "",
    });
    await signIn(reply.token);
  } catch (error) {
    rejection.value = `That link did not sign you in: ${(error as Error).message}.`;
  }
  isRedeeming.value = false;
}
