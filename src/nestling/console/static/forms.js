// Forms are sent from here, so that a refusal appears beside what was typed instead of replacing it.
import { fetchPage, loading } from "./pages.js";

document.addEventListener("submit", async (event) => {
  event.preventDefault();
  const form = event.target;
  if (form.hasAttribute("aria-busy")) return;
  const url = event.submitter?.getAttribute("formaction") ?? form.action;
  const fields = new FormData(form);
  const body = form.enctype === "multipart/form-data" ? fields : new URLSearchParams(fields);
  const into = document.getElementById(form.dataset.into);
  const alert = form.querySelector("[role=alert]:not([data-load] *)");
  alert.hidden = true;
  setBusy(form, true);
  into?.replaceChildren(loading());
  try {
    const page = await fetchPage(url, { method: "POST", body });
    // It stays busy until the next page arrives, so that nothing is sent twice.
    if (page.next) return location.assign(page.next);
    into.replaceChildren(...page.main.childNodes);
  } catch (error) {
    into?.replaceChildren("There is no answer.");
    alert.textContent = error.message;
    alert.hidden = false;
  }
  setBusy(form, false);
  event.submitter?.focus();
});

function setBusy(form, busy) {
  form.ariaBusy = busy ? "true" : null;
  for (const button of form.querySelectorAll("button")) button.disabled = busy;
}
