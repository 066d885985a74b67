// Long lists: showing more of one, and finding a row in one.
import { showMore } from "./live.js";

document.addEventListener("click", async (event) => {
  const link = event.target.closest("[data-more] a");
  if (!link) return;
  event.preventDefault();
  if (link.ariaBusy) return;
  link.ariaBusy = "true";
  try {
    const [first] = await showMore(link);
    first?.querySelector("a")?.focus();
    first?.dispatchEvent(new CustomEvent("answered", { detail: true, bubbles: true }));
  } catch (error) {
    link.ariaBusy = null;
    link.nextElementSibling.textContent = error.message;
  }
});

function filter() {
  for (const search of document.querySelectorAll("[data-filter]")) {
    const wanted = search.value.trim().toLowerCase();
    for (const row of document.getElementById(search.dataset.filter).rows) {
      row.hidden = !row.cells[0].textContent.toLowerCase().includes(wanted);
    }
  }
}

document.addEventListener("input", filter);
document.addEventListener("answered", filter);

// A browser leaves a focused cell where it is if any of it shows, though the rest lies under the rows' names.
document.addEventListener("focusin", ({ target }) => {
  if (target.matches(".scroll td :focus-visible")) target.scrollIntoView({ block: "nearest", inline: "nearest" });
});
