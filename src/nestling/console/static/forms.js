// Forms are sent from here, so that a refusal appears beside what was typed instead of replacing it.
import { refresh } from "./live.js";
import { fetchPage, loading } from "./pages.js";

document.addEventListener("submit", async (event) => {
  event.preventDefault();
  const form = event.target;
  if (form.hasAttribute("aria-busy")) return;
  const url = event.submitter?.getAttribute("formaction") ?? form.action;
  const fields = new FormData(form);
  const body = form.enctype === "multipart/form-data" ? fields : new URLSearchParams(fields);
  const into = document.getElementById(form.dataset.into);
  // A part that can fetch itself shows the outcome in place, and the page stays where it is.
  const part = form.closest("[data-from]");
  let refusal = "";
  say(form, "");
  setBusy(form, true);
  into?.replaceChildren(loading());
  try {
    const page = await fetchPage(url, { method: "POST", body });
    // It stays busy until the next page arrives, so that nothing is sent twice.
    if (page.next && !part) return location.assign(page.next);
    if (page.next) form.reset();
    else into.replaceChildren(...page.main.childNodes);
  } catch (error) {
    into?.replaceChildren("There is no answer.");
    refusal = error.message;
  }
  if (part) await refresh(part);
  setBusy(form, false);
  say(form, refusal);
  (part ?? event.submitter)?.focus({ preventScroll: true });
});

// A refusal was about what the form held before.
document.addEventListener("input", ({ target }) => target.form && say(target.form, ""));

export function say(form, refusal) {
  const alert = form.querySelector("[role=alert]:not([data-load] *)");
  if (alert) Object.assign(alert, { textContent: refusal, hidden: !refusal });
}

function setBusy(form, busy) {
  form.ariaBusy = busy ? "true" : null;
  for (const button of form.querySelectorAll("button")) button.disabled = busy;
}
