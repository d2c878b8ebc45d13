// The carve that is being written.

import { navigate } from "../lib/router";
import { stored } from "../lib/stored";
import { type Host, NOBODY } from "../targets/choice";

export const NO_FILE = { path: "", glob: false, name: "" };
export const draftFile = stored("carve", NO_FILE, "tab");
export const draftChoice = stored("carve-targets", NOBODY, "tab");

export function carveHosts(hosts: Host[]) {
  draftChoice.value = { ...NOBODY, hosts };
  navigate("/carves/new");
}
