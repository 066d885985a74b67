// The server renders every page. These modules only fetch its HTML and put it in place.
import "./corrections.js";
import "./dialogs.js";
import "./forms.js";
import "./lists.js";
import "./photo.js";
import "./queue.js";
import "./sliders.js";
import "./typing.js";
import { start } from "./live.js";

start();
