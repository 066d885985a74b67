// The server renders every page. These modules only fetch its HTML and put it in place.
import "./corrections.js";
import "./dialogs.js";
import "./forms.js";
import "./lists.js";
import "./photo.js";
import "./policy.js";
import "./queue.js";
import { activate } from "./live.js";

activate(document.body);
