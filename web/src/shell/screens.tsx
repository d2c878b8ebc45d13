// Each address, the lowest role that may open it, and its screen.

import type { ComponentType } from "preact";
import { Audit } from "../access/audit";
import { may } from "../access/session";
import { Tokens } from "../access/tokens";
import type { Role } from "../api/types";
import { CarveScreen } from "../carves/carve";
import { Carves } from "../carves/carves";
import { NewCarve } from "../carves/new-carve";
import { HealthScreen } from "../health/health";
import { NodeScreen } from "../nodes/node";
import { Nodes } from "../nodes/nodes";
import { NewQuery } from "../queries/new-query";
import { Queries } from "../queries/queries";
import { QueryScreen } from "../queries/query";
import { Screen } from "../ui/screen";
import { Empty } from "../ui/states";

const SCREENS: [RegExp, Role, ComponentType<{ id: string }>][] = [
  [/^\/$/, "read", () => (may("run") ? <NewQuery /> : <Queries />)],
  [/^\/queries$/, "read", Queries],
  [/^\/queries\/([\w-]+)$/, "read", QueryScreen],
  [/^\/nodes$/, "read", Nodes],
  [/^\/nodes\/(-?\d+)$/, "read", NodeScreen],
  [/^\/carves$/, "admin", Carves],
  [/^\/carves\/new$/, "admin", NewCarve],
  [/^\/carves\/([\w-]+)$/, "admin", CarveScreen],
  [/^\/health$/, "read", HealthScreen],
  [/^\/tokens$/, "admin", Tokens],
  [/^\/audit$/, "admin", Audit],
];

export function CurrentScreen({ path }: { path: string }) {
  const [pattern, role, Found] = SCREENS.find(([pattern]) => pattern.test(path)) ?? [];
  if (role && Found && may(role)) return <Found id={pattern?.exec(path)?.[1] ?? ""} />;
  return (
    <Screen title={role ? "Not allowed" : "Not found"}>
      <Empty title={role ? `This needs the role ${role}` : "There is nothing at this address"}>
        <a href="#/">Go to the start</a>
      </Empty>
    </Screen>
  );
}
