import { Empty } from "../ui/states";

export function NoNodes() {
  return (
    <Empty title="No node has enrolled yet">
      <ol class="steps">
        <li>
          On the server's machine, write an agent's files. Give the address at which agents reach
          it.
          <pre class="block">qdispatch agent-files HOST:PORT</pre>
        </li>
        <li>
          Copy the files in <code>agent-files</code> to <code>/etc/osquery</code> on each machine,
          and start osquery there.
          <pre class="block">osqueryd --flagfile=/etc/osquery/osquery.flags</pre>
        </li>
      </ol>
      <p>
        A node shows here as soon as it enrols. To look around first, run{" "}
        <code>qdispatch demo</code>.
      </p>
    </Empty>
  );
}
