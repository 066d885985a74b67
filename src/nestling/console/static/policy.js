// The trade-off follows its controls. Only the outcome is replaced, so a slider can be dragged all the while.
import { fetchPage } from "./pages.js";

let busy = false;
let due = null;

document.addEventListener("input", ({ target }) => {
  const form = target.closest("form[data-policy]");
  if (!form) return;
  if (target.type === "range") {
    form.elements[target.dataset.for].value = steps(target)[target.value];
    target.ariaValueText = steps(target)[target.value];
  } else if (target.type === "number") {
    const slider = form.querySelector(`[data-for=${target.name}]`);
    slider.value = steps(slider).findLastIndex((step) => step <= target.valueAsNumber);
  }
  due = { form, whole: due?.whole || target.name === "focus" };
  if (!busy) catchUp();
});

// Enter in a number would otherwise make a version.
document.addEventListener("keydown", (event) => {
  if (event.key === "Enter" && event.target.matches("[data-policy] input")) event.preventDefault();
});

const steps = (slider) => slider.dataset.steps.split(" ").map(Number);

/** One request at a time, and then one more if a control has moved since. */
async function catchUp() {
  busy = true;
  while (due) {
    const { form, whole } = due;
    due = null;
    await redraw(form, whole);
  }
  busy = false;
}

/** Looking for something else keeps the policy that is shown, and the controls then have other costs to show. */
async function redraw(form, whole) {
  const outcome = form.querySelector("#policy-outcome");
  const alert = form.querySelector("[role=alert]");
  const fields = whole ? { decision: outcome.dataset.decision, focus: form.elements.focus.value } : new FormData(form);
  outcome.ariaBusy = "true";
  try {
    const { main } = await fetchPage(`${form.action}?${new URLSearchParams(fields)}`);
    if (whole) {
      form.replaceChildren(...main.querySelector("form").childNodes);
      form.elements.focus.focus();
    } else {
      outcome.replaceWith(main.querySelector("#policy-outcome"));
    }
    alert.hidden = true;
  } catch (error) {
    alert.textContent = error.message;
    alert.hidden = false;
  }
}
