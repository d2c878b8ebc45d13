// Other servers on loopback, which end with their test.

import { once } from "node:events";
import { createServer, type RequestListener, request } from "node:http";
import type { AddressInfo } from "node:net";
import type { TestContext } from "node:test";

/** Gives its origin. */
export async function site(t: TestContext, listener: RequestListener): Promise<string> {
  const server = createServer(listener).listen(0, "127.0.0.1");
  await once(server, "listening");
  t.after(() => {
    server.closeAllConnections();
    server.close();
  });
  return `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
}

/** A proxy that serves each server under its path, and nothing elsewhere. It drops `dropped`. */
export function proxy(t: TestContext, servers: Record<string, string>, dropped?: string) {
  return site(t, (incoming, outgoing) => {
    const { method, headers, url = "" } = incoming;
    const [path, origin] = Object.entries(servers).find(([path]) => url.startsWith(path)) ?? [];
    if (!path) return void outgoing.writeHead(404).end();
    const options = { method, headers, agent: false };
    const passed = request(`${origin}/${url.slice(path.length)}`, options, (reply) => {
      if (dropped) delete reply.headers[dropped];
      reply.pipe(outgoing.writeHead(reply.statusCode ?? 502, reply.headers));
    });
    incoming.pipe(passed.on("error", () => outgoing.destroy()));
  });
}
