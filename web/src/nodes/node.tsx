import { useState } from "preact/hooks";
import { may } from "../access/session";
import { api, get, send } from "../api/client";
import type { Node } from "../api/types";
import { useAction } from "../lib/action";
import { exact, number } from "../lib/format";
import { useLoad } from "../lib/load";
import { navigate } from "../lib/router";
import { nameOf, printable } from "../lib/text";
import { queryNodes } from "../queries/draft";
import { platformName } from "../targets/fleet";
import { Badge } from "../ui/badge";
import { Confirm } from "../ui/dialog";
import { Facts } from "../ui/facts";
import { Failure, Notice } from "../ui/notice";
import { Screen } from "../ui/screen";
import { Await } from "../ui/states";
import { Time } from "../ui/time";
import { Details } from "./details";
import { retagNodes } from "./retag";
import { TagForm } from "./tag-form";
import { Tags } from "./tags";

export function NodeScreen({ id }: { id: string }) {
  const loaded = useLoad(
    id,
    (signal) => get<Node>(api(["nodes", id]), signal),
    () => 30_000,
  );
  const node = loaded.value;
  return (
    <Screen
      title={node ? nameOf(node, 100) : "Node"}
      badge={node && <Badge>{printable(platformName(node.platform))}</Badge>}
      about={
        node && (
          <>
            Last seen <Time at={node.last_seen} />
          </>
        )
      }
      actions={node && may("run") && <Actions node={node} />}
    >
      <Await loaded={loaded}>
        {(node) => (
          <>
            {node.contested && (
              <Notice tone="warn">
                Clones seem to share this identifier, so only one of them answers each query. Give
                each an identifier of its own.
              </Notice>
            )}
            <NodeTags node={node} onChange={loaded.reload} />
            <div class="tiles">
              <section class="card stack">
                <h2>Enrolment</h2>
                <Facts
                  facts={[
                    ["Node id", String(node.id)],
                    ["Identifier", node.host_identifier],
                    ["Enrolled", exact(node.enrolled_at)],
                    ["Enrolments", number(node.enrollments)],
                    ["Last seen", exact(node.last_seen)],
                  ]}
                />
                <p class="hint">“Last seen” can be up to 10 minutes behind.</p>
              </section>
              <Details details={node.details} />
            </div>
          </>
        )}
      </Await>
    </Screen>
  );
}

function Actions({ node }: { node: Node }) {
  const [isRemoving, setIsRemoving] = useState(false);
  const remove = () => send("DELETE", api(["nodes", node.id])).then(() => navigate("/nodes"));
  return (
    <>
      {may("admin") && (
        <button type="button" class="danger" onClick={() => setIsRemoving(true)}>
          Remove
        </button>
      )}
      <button type="button" class="primary" onClick={() => queryNodes([node])}>
        Query this node
      </button>
      {isRemoving && (
        <Confirm
          title="Remove this node?"
          verb="Remove the node"
          isDangerous
          act={remove}
          onClose={() => setIsRemoving(false)}
        >
          <p>
            Its key ends and its pending queries fail. Its results stay. If its agent still runs, it
            enrols as a new node, without these tags.
          </p>
        </Confirm>
      )}
    </>
  );
}

function NodeTags({ node, onChange }: { node: Node; onChange(): void }) {
  const removal = useAction();
  const remove = (tag: string) =>
    removal.run(() => retagNodes([node], "remove", tag).then(onChange));
  return (
    <section class="card stack">
      <h2>Tags</h2>
      {node.tags.length ? (
        <Tags tags={node.tags} onRemove={may("admin") ? remove : undefined} />
      ) : (
        <p class="muted">It has no tags.</p>
      )}
      <Failure error={removal.error} />
      {may("admin") && (
        <TagForm retag={(change, tag) => retagNodes([node], change, tag)} onChange={onChange} />
      )}
    </section>
  );
}
