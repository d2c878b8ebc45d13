// All the tests in one process, so that they share one browser.

import "./access";
import "./carves";
import "./demo";
import "./hostile";
import "./large";
import "./nodes";
import "./queries";
import "./restart";
import "./units";
