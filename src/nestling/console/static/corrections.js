// Counts the corrections made so far, and warns before they would be lost.
const form = document.querySelector("form[data-corrections]");
const chosen = (value) => form.querySelectorAll(`[type=radio][value=${value}]:checked`).length;

if (form) {
  form.addEventListener("change", ({ target }) => {
    if (target.matches("select")) target.closest("fieldset").querySelector("[value=change]").checked = true;
    form.querySelector("output").value = `${chosen("change")} to change, ${chosen("drop")} to drop`;
  });
  // Enter on a choice would otherwise start a run halfway through the review.
  form.addEventListener("keydown", (event) => {
    if (event.key === "Enter" && event.target.matches("input")) event.preventDefault();
  });
  addEventListener("beforeunload", (event) => {
    if (chosen("change") + chosen("drop") && !form.hasAttribute("aria-busy")) event.preventDefault();
  });
}
