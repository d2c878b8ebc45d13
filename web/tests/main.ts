// All the tests in one process, so that they share one browser.

import "./access";
import "./carves";
import "./demo";
import "./hostile";
import "./hunts";
import "./large";
import "./nodes";
import "./queries";
import "./restart";
import "./sending";
import "./signed-out";
import "./truth";
import "./under-a-path";
import "./units";
import "./work";
