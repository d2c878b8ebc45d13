import { spawn } from "node:child_process";
import { once } from "node:events";

export interface Running {
  /** What the pattern's first group matched. */
  found: string;
  output(): string;
  stop(signal: NodeJS.Signals): Promise<void>;
}

/** Starts qdispatch, and waits until it has printed something that matches. */
export function qdispatch(args: string[], ready: RegExp): Promise<Running> {
  const child = spawn(process.env.QDISPATCH ?? "qdispatch", args, {
    env: { PATH: process.env.PATH },
  });
  const exited = once(child, "close");
  const kill = () => child.kill("SIGKILL");
  process.once("exit", kill);
  let output = "";
  const stop = async (signal: NodeJS.Signals) => {
    process.off("exit", kill);
    child.kill(signal);
    await exited;
  };
  return new Promise((resolve, reject) => {
    for (const stream of [child.stdout, child.stderr]) {
      stream.on("data", (text) => {
        output += text;
        const found = ready.exec(output)?.[1];
        if (found) resolve({ found, output: () => output, stop });
      });
    }
    exited.then(() => reject(new Error(`qdispatch ended: ${output}`)), reject);
  });
}
