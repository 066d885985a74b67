// Forms are sent from here, so that a refusal appears beside what was typed instead of replacing it.
import { clearDrafts, drafts } from "./drafts.js";
import { addressOf, refresh, steer } from "./live.js";
import { fetchPage, isOutage, loading, remark } from "./pages.js";

/** What each alert says, with whether it came of an outage. */
const refusals = new Map();

document.addEventListener("submit", async (event) => {
  event.preventDefault();
  const form = event.target;
  if (form.ariaBusy || form.method === "get") return;
  const url = event.submitter?.getAttribute("formaction") ?? form.action;
  const fields = new FormData(form);
  if (form.matches("[data-drafted]")) fields.set("drafts", JSON.stringify(Object.fromEntries(drafts)));
  const body = form.enctype === "multipart/form-data" ? fields : new URLSearchParams(fields);
  const into = document.getElementById(form.dataset.into);
  const place = form.closest("[tabindex]");
  let reply = [""];
  say(form, "");
  setBusy(form, true);
  into?.replaceChildren(loading());
  try {
    const { next, main } = await fetchPage(url, { method: "POST", body });
    if (next) {
      if (form.matches("[data-drafted], :has(textarea)")) await clearDrafts();
      // It stays busy until the next page arrives, so that nothing is sent twice.
      if (new URL(next).pathname !== addressOf(form).pathname) return location.assign(next);
      form.reset();
    } else if (into) into.replaceChildren(...main.childNodes);
    else reply = [main.textContent, { tone: "quiet" }];
  } catch (error) {
    into?.replaceChildren("There is no answer.");
    reply = [error.message, { outage: isOutage(error) }];
  }
  await refresh(form);
  setBusy(form, false);
  say(form, ...reply);
  // The button lost the focus while it was disabled. In an aside, Enter must not decide a second time.
  const next = event.submitter?.isConnected && !place?.matches("aside") ? event.submitter : place;
  if (!document.activeElement.matches("input, select, textarea")) next?.focus({ preventScroll: true });
});

// A form with data-steers is a query: the view around it follows its fields as they change.
document.addEventListener("input", ({ target: { form } }) => {
  if (!form) return;
  say(form, ""); // A refusal was about what the form held before.
  if (form.matches("[data-steers]")) steer(form, `${form.action}?${new URLSearchParams(new FormData(form))}`);
});

document.addEventListener("refused", ({ target, detail }) => {
  const form = target.querySelector("form[data-steers]");
  if (form) say(form, detail.message, { lasts: true });
});

// Enter in a field would otherwise start a run, halfway through the work.
document.addEventListener("keydown", (event) => {
  if (event.key === "Enter" && event.target.matches("input:not([type=file])")) event.preventDefault();
});

// A refusal that may have stopped being true becomes history, as the person must still learn that nothing was done.
document.addEventListener("answered", ({ target, detail: changed }) => {
  for (const [alert, { text, time, outage, lasts }] of refusals) {
    if (!alert.isConnected) refusals.delete(alert);
    else if (target.contains(alert) && lasts) say(alert.closest("form"), "");
    else if (target.contains(alert) && (changed || outage)) {
      const past = outage ? `This failed at ${time}, so check the page and try again. The error was: ${text}` : `Refused at ${time}: ${text}`;
      say(alert.closest("form"), past, { tone: "quiet" });
    }
  }
});

/** `lasts` is for the refusal of a view's own address, which holds until that view is next answered. */
export function say(form, text, { tone = "bad", outage = false, lasts = false } = {}) {
  const alert = form.isConnected && [...form.querySelectorAll("[role=alert]")].find((each) => !form.contains(each.closest("[data-load]")));
  if (!alert) return text && remark(text);
  Object.assign(alert, { textContent: text, hidden: !text, className: `notice ${tone}` });
  refusals.delete(alert);
  const time = new Date().toLocaleTimeString([], { timeStyle: "short" });
  if (text && tone === "bad") refusals.set(alert, { text, time, outage, lasts });
}

function setBusy(form, busy) {
  form.ariaBusy = busy ? "true" : null;
  for (const button of form.querySelectorAll("button")) button.disabled = busy;
}
