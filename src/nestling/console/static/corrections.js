// Counts the corrections made so far, and warns before they would be lost.
const form = document.querySelector("form[data-corrections]");
const chosen = (value) => form.querySelectorAll(`[type=radio][value=${value}]:checked`).length;

if (form) {
  form.addEventListener("change", ({ target }) => {
    const card = target.closest("fieldset");
    if (target.matches("select, [type=checkbox]")) card.querySelector("[type=radio][value=change]").checked = true;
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
