import { spawn } from "node:child_process";
import { once } from "node:events";
import { type AddressInfo, createServer } from "node:net";

export interface Running {
  /** What the pattern's first group matched. */
  found: string;
  output(): string;
  signal(signal: NodeJS.Signals): void;
  stop(signal: NodeJS.Signals): Promise<void>;
}

export function qdispatch(args: string[], ready: RegExp): Promise<Running> {
  return start(process.env.QDISPATCH ?? "qdispatch", args, ready);
}

/** A Redis on loopback that saves nothing. What is `found` is its URL. */
export async function redis(): Promise<Running> {
  const probe = createServer().listen(0, "127.0.0.1");
  await once(probe, "listening");
  const { port } = probe.address() as AddressInfo;
  await once(probe.close(), "close");
  const args = ["--bind", "127.0.0.1", "--port", String(port), "--save", ""];
  const running = await start(
    process.env.DISPATCH_TEST_REDIS ?? "redis-server",
    args,
    /(Ready) to accept/,
  );
  return { ...running, found: `redis://127.0.0.1:${port}` };
}

/** Starts a program, and waits until it has printed something that matches. */
function start(program: string, args: string[], ready: RegExp): Promise<Running> {
  const child = spawn(program, args, {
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
        if (found) resolve({ found, output: () => output, signal: (it) => child.kill(it), stop });
      });
    }
    exited.then(() => reject(new Error(`${program} ended: ${output}`)), reject);
  });
}
