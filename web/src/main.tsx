import { render } from "preact";
import { startSession } from "./access/session";
import { App } from "./shell/app";
import { guardDoubleClicks } from "./shell/double-click";

guardDoubleClicks();
startSession();
render(<App />, document.body);
