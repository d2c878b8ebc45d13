// The carve that is being written.

import { Drafts } from "../lib/drafts";
import { navigate } from "../lib/router";
import { stored } from "../lib/stored";
import { aimDraftAt, type Host, isEmpty, NOBODY } from "../targets/choice";

export const NO_FILE = { path: "", glob: false, name: "" };
export const draftFile = stored("carve", NO_FILE, "tab");
export const draftChoice = stored("carve-targets", NOBODY, "tab");

export const drafts = new Drafts(
  "carve",
  { file: draftFile, choice: draftChoice },
  ({ file, choice }) => ({ file: (file.path + file.name).trim(), choice: !isEmpty(choice) }),
);

export function carveHosts(hosts: Host[]) {
  aimDraftAt(drafts, hosts);
  navigate("/carves/new");
}
