// What an entry of the audit trail is about: the file, the SQL and the hosts, and not their ids.

import { Fragment } from "preact";
import type { AuditEntry, Targets } from "../api/types";
import { clipped, printable } from "../lib/text";
import { nodeWords, targetWords } from "../targets/words";

interface Part {
  words: string;
  address?: string;
  isCode?: boolean;
}

const LISTS = ["host_list", "tag_list", "platform_list", "all_tags", "not_tags"];

/** A request that failed may hold anything. */
function texts(value: unknown): string[] {
  return [value ?? []].flat().map((it) => (typeof it === "string" ? it : JSON.stringify(it)));
}

function decoded(segment: string): string {
  try {
    return decodeURIComponent(segment);
  } catch {
    return segment;
  }
}

function targetIn(request: Record<string, unknown>): Targets | null {
  const lists = LISTS.flatMap((field) => (request[field] ? [[field, texts(request[field])]] : []));
  if (!lists.length && request.all !== true) return null;
  return { ...Object.fromEntries(lists), all: request.all === true };
}

export function partsOf(entry: AuditEntry, most?: number): Part[] {
  const request = entry.request ?? {};
  const route = entry.path.replace(/^\/api\/v1|\?.*/g, "");
  const inPath = (kind: string) => route.match(`/${kind}/([^/]+)`)?.map(decoded)[1];
  const parts: Part[] = [];

  const id = entry.query_id ?? inPath("(?:queries|carves)");
  const [file] = texts(request.path ?? entry.about?.file);
  const [sql] = texts(entry.sql ?? request.query ?? entry.about?.sql);
  const kind = route.startsWith("/carves") ? "carves" : "queries";
  const what = file ?? sql ?? id;
  const address = id && /^[\w-]+$/.test(id) ? `/${kind}/${id}` : undefined;
  if (what) parts.push({ words: what, address, isCode: true });

  const node = inPath("nodes") ?? texts(request.node_id)[0];
  if (node) {
    const address = /^-?\d+$/.test(node) ? `/nodes/${node}` : undefined;
    parts.push({ words: nodeWords(node, entry.node_names), address });
  }

  const target = targetIn(request);
  const words = [
    ...texts(request.name ?? inPath("tokens")),
    ...texts(request.role),
    ...texts(inPath("tags")).map((tag) => `the tag ${tag}`),
    ...texts(request.add).map((tag) => `add ${tag}`),
    ...texts(request.remove).map((tag) => `remove ${tag}`),
    ...(target ? [targetWords(target, entry.node_names, most)] : []),
  ];
  parts.push(...words.map((words) => ({ words })));
  if (parts.length) return parts;
  const fields = Object.entries(request).map(
    ([name, value]) => `${name}: ${texts(value).join(", ")}`,
  );
  return [{ words: fields.join(" · ") || route, isCode: true }];
}

export function Subject({ entry }: { entry: AuditEntry }) {
  const shown = ({ words, address, isCode }: Part) => {
    const text = printable(clipped(words.slice(0, 2000).replace(/\s+/g, " "), 120));
    const content = isCode ? <code>{text}</code> : text;
    return address ? <a href={`#${address}`}>{content}</a> : content;
  };
  return (
    <>
      {partsOf(entry).map((part, place) => (
        <Fragment key={place}>
          {place > 0 && " · "}
          {shown(part)}
        </Fragment>
      ))}
    </>
  );
}
