import { clipped, hostOf, printable } from "../lib/text";

export function NodeLink(props: {
  id: number;
  node: { hostname: string; host_identifier: string };
}) {
  const name = printable(clipped(hostOf(props.node), 64)) || `node ${props.id}`;
  return <a href={`#/nodes/${props.id}`}>{name}</a>;
}
