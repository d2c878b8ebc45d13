import { may } from "../access/session";
import { api, get, send } from "../api/client";
import type { Node } from "../api/types";
import { carveHosts } from "../carves/draft";
import { useAction } from "../lib/action";
import { exact, number } from "../lib/format";
import { useLoad } from "../lib/load";
import { nameOf, printable } from "../lib/text";
import { queryHosts } from "../queries/draft";
import { pickedHost } from "../targets/choice";
import { aimAtHosts } from "../targets/matching";
import { platformName } from "../targets/words";
import { Badge } from "../ui/badge";
import { DangerButton } from "../ui/dialog";
import { Facts } from "../ui/facts";
import { Failure, Notice } from "../ui/notice";
import { Screen } from "../ui/screen";
import { Await } from "../ui/states";
import { Time } from "../ui/time";
import { Details } from "./details";
import { History } from "./history";
import { retag } from "./retag";
import { selected } from "./selection";
import { TagForm } from "./tag-form";
import { Tags } from "./tags";

export function NodeScreen({ id }: { id: string }) {
  const loaded = useLoad(
    id,
    (signal) => get<Node>(api(["nodes", id], { include_removed: "true" }), signal),
    () => 30_000,
  );
  const node = loaded.value;
  return (
    <Screen
      title={node ? nameOf(node, 100) : "Node"}
      badge={
        node &&
        (node.removed ? (
          <Badge tone="warn">Removed</Badge>
        ) : (
          <Badge>{printable(platformName(node.platform))}</Badge>
        ))
      }
      about={
        node && (
          <>
            Last seen <Time at={node.last_seen} /> · details read <Time at={node.details_read_at} />
          </>
        )
      }
      actions={
        node && !node.removed && may("run") && <Actions node={node} onChange={loaded.reload} />
      }
    >
      <Await loaded={loaded}>
        {(node) => (
          <>
            {node.contested && (
              <Notice tone="warn">
                This node is contested. Clones seem to share its identifier or its key, so only one
                of them answers each query. Give each an identifier of its own, and enrol it again.
              </Notice>
            )}
            {node.removed ? (
              <Notice tone="warn">
                This node was removed, and can be asked nothing more. Its results are in its
                history.{" "}
                <a href={`#/nodes?${new URLSearchParams({ search: node.host_identifier })}`}>
                  See if it has enrolled again
                </a>
              </Notice>
            ) : (
              <NodeTags node={node} onChange={loaded.reload} />
            )}
            <History node={node} />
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
                    ["Details read", exact(node.details_read_at)],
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

function Actions({ node, onChange }: { node: Node; onChange(): void }) {
  const host = pickedHost(node);
  const remove = async () => {
    await send("DELETE", api(["nodes", node.id]));
    selected.value = selected.value.filter(({ value }) => value !== host.value);
    onChange();
  };
  return (
    <>
      {may("admin") && (
        <DangerButton
          label="Remove"
          title={`Remove ${nameOf(node)}?`}
          verb="Remove the node"
          act={remove}
        >
          <p>
            Its key ends and its pending queries fail. Its results stay. If its agent still runs, it
            enrols as a new node, without these tags.
          </p>
        </DangerButton>
      )}
      {may("admin") && (
        <button type="button" onClick={() => carveHosts([host])}>
          Carve a file
        </button>
      )}
      <button type="button" class="primary" onClick={() => queryHosts([host])}>
        Query this node
      </button>
    </>
  );
}

function NodeTags({ node, onChange }: { node: Node; onChange(): void }) {
  const removal = useAction("Removing a tag");
  const aim = aimAtHosts([pickedHost(node)]);
  const remove = (tag: string) =>
    removal.run(() => retag(aim.targets, "remove", tag).then(onChange));
  return (
    <section class="card stack">
      <h2>Tags</h2>
      {node.tags.length ? (
        <Tags tags={node.tags} onRemove={may("admin") ? remove : undefined} />
      ) : (
        <p class="muted">It has no tags.</p>
      )}
      <Failure error={removal.error} />
      {may("admin") && <TagForm aim={() => aim} onChange={onChange} />}
    </section>
  );
}
