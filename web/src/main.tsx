import { render } from "preact";
import { startSession } from "./access/session";
import { App } from "./shell/app";

startSession();
render(<App />, document.body);
