import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { qdispatch, type Running } from "./process";

export const ADMIN_TOKEN = "the-admin-token-of-the-page-tests";
const ENROLL_SECRET = "the-enrol-secret-of-the-page-tests";
const PLATFORM_TYPES = { linux: "9", darwin: "21", windows: "2" };

/** A real server on loopback, with a database of its own. */
export class Server {
  url = "";
  private readonly folder = mkdtempSync(join(tmpdir(), "qdispatch-page-"));
  private running?: Running;

  constructor(private readonly flags: string[] = []) {}

  /** After `kill`, it starts again at the same address. */
  async start() {
    const address = this.url ? new URL(this.url).host : "127.0.0.1:0";
    const flags = ["--data-dir", this.folder, "--listen", address, "--log-format", "json"];
    const secrets = ["--api-token", ADMIN_TOKEN, "--enroll-secret", ENROLL_SECRET];
    this.running = await qdispatch(
      ["serve", "--plain-http", ...flags, ...secrets, ...this.flags],
      /"url":"(.*?)"/,
    );
    this.url = this.running.found;
  }

  signal(signal: NodeJS.Signals) {
    this.running?.signal(signal);
  }

  async kill() {
    await this.running?.stop("SIGKILL");
  }

  async remove() {
    await this.kill();
    rmSync(this.folder, { recursive: true });
  }

  log(): string {
    return this.running?.output() ?? "";
  }

  /** What a command prints, whatever its exit status. */
  command(...args: string[]): string {
    const env = { QDISPATCH_URL: this.url, QDISPATCH_API_TOKEN: ADMIN_TOKEN };
    try {
      return String(
        execFileSync(process.env.QDISPATCH ?? "qdispatch", args, { env, stdio: "pipe" }),
      );
    } catch (error) {
      return String((error as { stdout: Buffer }).stdout);
    }
  }

  api<T = { id: string }>(
    method: string,
    path: string,
    body?: object,
    token = ADMIN_TOKEN,
  ): Promise<T> {
    return this.request(method, `/api/v1${path}`, JSON.stringify(body), token);
  }

  /** Gives the id of a new query. */
  async query(query: string, fields: object = { all: true }): Promise<string> {
    return (await this.api("POST", "/queries", { query, ...fields })).id;
  }

  async list(path: string): Promise<unknown[]> {
    return (await this.api<{ items: unknown[] }>("GET", path)).items;
  }

  osquery<T>(route: string, body: object | string): Promise<T> {
    return this.request(
      "POST",
      `/osquery/${route}`,
      typeof body === "string" ? body : JSON.stringify(body),
    );
  }

  async token(role: string): Promise<string> {
    return (await this.api<{ token: string }>("POST", "/tokens", { name: `a-${role}`, role }))
      .token;
  }

  async enrol(
    hostname: string,
    platform: keyof typeof PLATFORM_TYPES = "linux",
    tags: string[] = [],
  ) {
    const identifier = `id-${++this.enrolled}`;
    const { node_key } = await this.osquery<{ node_key: string }>("enroll", {
      enroll_secret: ENROLL_SECRET,
      host_identifier: identifier,
      platform_type: PLATFORM_TYPES[platform],
      host_details: { system_info: { hostname, hardware_vendor: `Maker of ${hostname}` } },
    });
    if (tags.length) await this.api("POST", "/tags", { host_list: [identifier], add: tags });
    return new Agent(this, node_key);
  }
  private enrolled = 0;

  /** Linux nodes with no tags, in order. */
  async enrolEach<const Names extends string[]>(...names: Names) {
    const agents: Agent[] = [];
    for (const name of names) agents.push(await this.enrol(name));
    return agents as { [Place in keyof Names]: Agent };
  }

  private async request<T>(
    method: string,
    path: string,
    body?: string,
    token?: string,
  ): Promise<T> {
    const headers = { Connection: "close", ...(token && { Authorization: `Bearer ${token}` }) };
    const reply = await fetch(this.url + path, { method, body, headers });
    const text = await reply.text();
    assert.ok(reply.ok, `${method} ${path}: ${text}`);
    return JSON.parse(text || "null");
  }
}

/** An enrolled node, which does only what a test tells it to. */
export class Agent {
  constructor(
    private readonly server: Server,
    private readonly node_key: string,
  ) {}

  /** The SQL that it is offered. */
  async offered(): Promise<string[]> {
    const reply = await this.server.osquery<{ queries: object }>("read", {
      node_key: this.node_key,
    });
    return Object.values(reply.queries);
  }

  /** `rows` may be JSON text, for what an object cannot hold. */
  async answer(id: string, rows: object[] | string) {
    const json = typeof rows === "string" ? rows : JSON.stringify(rows);
    const write = `"queries":{"${id}":${json}},"statuses":{"${id}":0}`;
    await this.server.osquery("write", `{${write},"node_key":"${this.node_key}"}`);
  }

  async fail(id: string, message: string) {
    const write = { queries: { [id]: [] }, statuses: { [id]: 1 }, messages: { [id]: message } };
    await this.server.osquery("write", { ...write, node_key: this.node_key });
  }

  async upload(id: string, archive: Buffer) {
    const [guid, size] = [crypto.randomUUID(), 4 * 1024 * 1024];
    await this.answer(id, [{ carve_guid: guid, status: "SCHEDULED" }]);
    const { session_id } = await this.server.osquery<{ session_id: string }>("carve/start", {
      block_count: Math.ceil(archive.length / size),
      block_size: size,
      carve_size: archive.length,
      carve_id: guid,
      request_id: "any",
      node_key: this.node_key,
    });
    for (let block_id = 0; block_id * size < archive.length; block_id++) {
      const data = archive.subarray(block_id * size, (block_id + 1) * size).toString("base64");
      await this.server.osquery("carve/block", { block_id, session_id, data });
    }
  }
}
