// A comment or a reason is a draft until it is sent, and is shown again if its box has gone.
import { drafts, setDraft } from "./drafts.js";
import { remark } from "./pages.js";

const PREFIX = "text:";
const orphans = new Set();

document.addEventListener("input", ({ target }) => {
  if (target.matches("textarea")) setDraft(PREFIX + target.id, target.value || undefined);
});

document.addEventListener("answered", () => {
  for (const [name, text] of [...drafts].filter(([name]) => name.startsWith(PREFIX))) {
    const box = document.getElementById(name.slice(PREFIX.length));
    if (box) box.value ||= text;
    else if (!orphans.has(name) && !document.querySelector("[data-outage]")) {
      orphans.add(name);
      remark(`This page has changed, so what you typed was not sent: “${text}”`, () => setDraft(name));
    }
  }
});
