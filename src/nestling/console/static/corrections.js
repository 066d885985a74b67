// Saves each Keep at once, counts the corrections made so far, and warns before they would be lost.
import { say } from "./forms.js";
import { fetchPage } from "./pages.js";

const form = document.querySelector("form[data-corrections]");
const chosen = (value) => form.querySelectorAll(`[type=radio][value=${value}]:checked`).length;

if (form) {
  form.addEventListener("change", ({ target }) => {
    const card = target.closest("fieldset");
    const [change, list] = ["[type=radio][value=change]", "select:not([data-adds])"].map((s) => card.querySelector(s));
    if (target.matches("select, [type=checkbox]")) change.checked = target !== list || Boolean(list.value);
    if (list && target.type === "radio") list.selectedIndex = change.checked ? list.selectedIndex || 1 : 0;
    saveKeep(card);
    if (target.matches("[data-adds]")) card.querySelector("[data-add]").hidden = !target.value;
    form.querySelector("output").value = `${chosen("change")} to change, ${chosen("drop")} to drop`;
  });
  // The list keeps its choice until this is pressed, since arrow keys choose every tag that they pass.
  form.addEventListener("click", ({ target }) => {
    if (target.matches("[data-add]")) keepTag(target.closest("fieldset"));
  });
  // Enter on a choice would otherwise start a run halfway through the review.
  form.addEventListener("keydown", (event) => {
    if (event.key === "Enter" && event.target.matches("input")) event.preventDefault();
  });
  addEventListener("beforeunload", (event) => {
    if (chosen("change") + chosen("drop") && !form.hasAttribute("aria-busy")) event.preventDefault();
  });
}

function keepTag(card) {
  const list = card.querySelector("[data-adds]");
  const box = Object.assign(document.createElement("input"), { type: "checkbox", name: list.name, value: list.value, checked: true });
  const label = document.createElement("label");
  label.append(box, ` ${list.value}`);
  card.querySelector(".retag").append(label);
  list.selectedOptions[0].remove();
  list.value = "";
  list.focus();
  card.querySelector("[data-add]").hidden = true;
}

let saving = Promise.resolve();

/** One at a time, so that the last choice is the one that stands. */
function saveKeep(card) {
  const keep = card.querySelector("[value=keep][type=radio]");
  if (keep.checked === ((card.dataset.kept ?? String(keep.defaultChecked)) === "true")) return;
  card.dataset.kept = keep.checked;
  const body = new URLSearchParams({ uri: card.querySelector("[name^=uri-]").value, keep: keep.checked });
  const send = () => fetchPage(form.dataset.keeps, { method: "POST", body, keepalive: true });
  saving = saving.then(send).catch((error) => {
    card.dataset.kept = keep.checked = false;
    say(form, `That choice was not saved. ${error.message}`);
  });
}
