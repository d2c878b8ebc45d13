// Acting on some nodes: on those that the screen showed, or else only after asking.

import type { ComponentChildren } from "preact";
import { useState } from "preact/hooks";
import { ApiError } from "../api/client";
import type { CheckedTargets, Targets } from "../api/types";
import { useAction } from "../lib/action";
import { counted } from "../lib/format";
import { randomKey } from "../lib/random";
import { Confirm } from "../ui/dialog";
import { Notice } from "../ui/notice";
import { DoubtList } from "./doubts";
import { readPlatforms } from "./fleet";
import { type Aim, checkTargets, firstNames } from "./matching";

/** What is to be done, as the screen had it when the button was pressed. */
export interface Job {
  /** What goes before the nodes in a question, as in "Run on". */
  verb: string;
  /** What is to be sent, for the question. */
  subject?: ComponentChildren;
  /** Whether it also goes to nodes that match later, so that none need match now. */
  isStanding?: boolean;
  /** Whether it can go on without the hosts that no node has. */
  skipsUnknown?: boolean;
  /** The server refuses it unless `expect_nodes` match. */
  send(targets: Targets & { expect_nodes: number }): Promise<unknown>;
}

interface Plan {
  key: string;
  job: Job;
  aim: Aim;
  checked: CheckedTargets;
  isEveryNode: boolean;
}

async function planOf(job: Job, aim: Aim): Promise<Plan> {
  const [checked, { size }] = await Promise.all([checkTargets(aim.targets), readPlatforms()]);
  const canGoOn = job.isStanding || (job.skipsUnknown && checked.count > 0);
  if (checked.refused && !canGoOn) throw new Error(checked.refused);
  return { key: randomKey(), job, aim, checked, isEveryNode: checked.count >= size };
}

/** How the nodes differ from those that were shown, if they do. */
function changeIn({ aim: { shown }, checked }: Plan): string | null {
  if (!shown) return null;
  if (shown.count !== checked.count) {
    return `You picked ${counted(shown.count, "node")}, and it now comes to ${counted(checked.count, "node")}.`;
  }
  const isOther = shown.nodes?.some((node, place) => node.id !== checked.nodes[place]?.id);
  return isOther ? "These are not the nodes that were shown when you picked them." : null;
}

function needsAsking(plan: Plan): boolean {
  const { job, aim, checked, isEveryNode } = plan;
  // A node that was picked by itself is no surprise, even in a fleet of one.
  const isOneHost = aim.hosts.length === 1 && checked.count === 1;
  const isWide = (isEveryNode && !isOneHost) || aim.targets.all || job.isStanding;
  const hasDoubts = checked.unmatched.length + checked.warnings.length > 0;
  return isWide || hasDoubts || !aim.shown || changeIn(plan) !== null;
}

export function useSending(what: string) {
  const action = useAction(what);
  const [asked, setAsked] = useState<Plan | null>(null);

  const ask = (plan: Plan) => {
    if (!action.isWatched()) throw new Error("it needed your answer, so nothing was sent");
    setAsked(plan);
  };
  const send = async ({ job, aim, checked }: Plan) => {
    try {
      await job.send({ ...aim.targets, expect_nodes: checked.count });
    } catch (error) {
      if (!(error instanceof ApiError && error.status === 409)) throw error;
      ask(await planOf(job, { ...aim, shown: checked }));
    }
  };
  /** `prepare` is called at once. It throws if something has yet to be filled in. */
  const start = (prepare: () => [Job, Aim]) =>
    action.run(async () => {
      const plan = await planOf(...prepare());
      if (needsAsking(plan)) ask(plan);
      else await send(plan);
    });

  const question = asked && (
    <Question
      key={asked.key}
      plan={asked}
      act={() => send(asked)}
      onClose={() => setAsked((now) => (now === asked ? null : now))}
    />
  );
  return { action, start, question };
}

function Question(props: { plan: Plan; act(): Promise<void>; onClose(): void }) {
  const { job, aim, checked, isEveryNode } = props.plan;
  const words = `${job.verb} ${isEveryNode ? "all " : ""}${counted(checked.count, "node")}`;
  const change = changeIn(props.plan);
  return (
    <Confirm title={`${words}?`} verb={words} act={props.act} onClose={props.onClose}>
      {change && <Notice tone="warn">{change}</Notice>}
      {job.subject && <pre class="block">{job.subject}</pre>}
      {checked.count > 0 && <p class="matching">{firstNames(checked, 10)}</p>}
      {job.isStanding && <p>It also goes to each node that comes to match, until it expires.</p>}
      <DoubtList doubts={checked} hosts={aim.hosts} />
    </Confirm>
  );
}
