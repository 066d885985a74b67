// A slider (data-for) and its number move together. The slider's places are its data-steps.

const steps = (slider) => slider.dataset.steps.split(" ").map(Number);

// It captures, so that the number has moved before its form is read.
document.addEventListener(
  "input",
  ({ target }) => {
    if (target.dataset.for) {
      target.form.elements[target.dataset.for].value = target.ariaValueText = steps(target)[target.value];
    } else if (target.type === "number") {
      const slider = target.form.querySelector(`[data-for=${target.name}]`);
      slider.value = steps(slider).findLastIndex((step) => step <= target.valueAsNumber);
    }
  },
  { capture: true },
);
