// Downloading an archive. A plain link cannot send the token, so the page fetches it.

import { useState } from "preact/hooks";
import { api, open } from "../api/client";
import type { CarveNode } from "../api/types";
import { useAction } from "../lib/action";
import { save } from "../lib/save";
import { hostOf, nameOf } from "../lib/text";
import { Failure } from "../ui/notice";

declare global {
  interface Window {
    showSaveFilePicker?(options: { suggestedName: string }): Promise<FileSystemFileHandle>;
  }
}

/** From this size on, an archive goes straight to a file if the browser can do that. */
const LARGE = 32 * 1024 * 1024;

export function ArchiveButton({ carve, node }: { carve: string; node: CarveNode }) {
  const action = useAction(`The download of the archive of ${nameOf(node)}`);
  const [percent, setPercent] = useState(0);
  const start = () => {
    setPercent(0);
    return download(carve, node, (bytes) =>
      setPercent(Math.floor((100 * bytes) / (node.size || 1))),
    );
  };
  return (
    <>
      <button
        type="button"
        class="small"
        aria-label={`Download the archive of ${nameOf(node)}`}
        aria-busy={action.isBusy}
        onClick={() => action.run(start)}
      >
        {action.isBusy ? `${percent}%` : "Download"}
      </button>
      <Failure error={action.error} />
    </>
  );
}

async function download(carve: string, node: CarveNode, onProgress: (bytes: number) => void) {
  const host = hostOf(node)
    .replace(/[^\w.-]/g, "_")
    .slice(0, 64);
  const name = `carve-${carve}-${node.node_id}-${host}.tar`;
  // Asked before the fetch, because the server hangs up on a reply that nobody reads.
  let file: FileSystemFileHandle | undefined;
  try {
    if ((node.size ?? 0) >= LARGE)
      file = await window.showSaveFilePicker?.({ suggestedName: name });
  } catch (error) {
    // Any other error means that the browser will not ask, so a download is the way left.
    if ((error as Error).name === "AbortError") return;
  }

  const reply = await open("GET", api(["carves", carve, "nodes", node.node_id, "archive"]));
  let received = 0;
  const counter = new TransformStream<Uint8Array<ArrayBuffer>, Uint8Array<ArrayBuffer>>({
    transform(chunk, stream) {
      received += chunk.length;
      onProgress(received);
      stream.enqueue(chunk);
    },
  });
  const body = reply.body?.pipeThrough(counter);
  const isCompressed = reply.headers.get("Content-Type") === "application/zstd";
  try {
    // Neither way puts the bytes in the page's heap, or leaves a part that looks like the whole.
    if (file) await body?.pipeTo(await file.createWritable());
    else save(isCompressed ? `${name}.zst` : name, await new Response(body).blob());
  } catch (error) {
    throw new Error(`the archive was not saved: ${(error as Error).message}`);
  }
}
