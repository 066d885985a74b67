// What a person has done on this page and not yet sent. The console keeps it on disk, because the browser's own
// storage belongs to an address, and the console has a new one at every launch.
import { banner, fetchPage } from "./pages.js";

const { drafts: stored, draftsUrl } = document.body.dataset;
export const drafts = new Map(Object.entries(JSON.parse(stored)));
const unstored = new Set();
let storing = Promise.resolve();

/** With no value, it forgets that draft. Resolves when the console has answered. */
export function setDraft(name, value) {
  if (value === undefined) drafts.delete(name);
  else drafts.set(name, value);
  unstored.add(name);
  return store();
}

export const clearDrafts = () => Promise.all([...drafts.keys()].map((name) => setDraft(name)));

/** One request at a time, so that the last change is the one that stands. */
function store() {
  storing = storing.then(async () => {
    if (!unstored.size) return;
    const sent = [...unstored].map((name) => [name, drafts.get(name)]);
    const body = JSON.stringify(Object.fromEntries(sent.map(([name, value]) => [name, value ?? null])));
    try {
      await fetchPage(draftsUrl, { method: "POST", body, headers: { "Content-Type": "application/json" } });
      for (const [name, value] of sent) if (drafts.get(name) === value) unstored.delete(name);
      banner("unkept", "");
    } catch (error) {
      banner("unkept", `Your last ${unstored.size === 1 ? "change is" : `${unstored.size} changes are`} only in this tab. Earlier ones are kept. ${error.message}`);
    }
  });
  return storing;
}

document.addEventListener("answered", store);
addEventListener("beforeunload", (event) => unstored.size && event.preventDefault());
