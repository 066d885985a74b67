// Long lists: showing more of one, and finding a row in one.
import { failure, fetchPage } from "./pages.js";

document.addEventListener("click", (event) => {
  const link = event.target.closest("[data-more] a");
  if (!link) return;
  event.preventDefault();
  showMore(link.parentElement, link.href);
});

async function showMore(control, url) {
  const list = control.parentElement.querySelector("[data-items]");
  control.replaceChildren("Loading…");
  try {
    const { main } = await fetchPage(url);
    const items = [...main.querySelector("[data-items]").children];
    const next = main.querySelector("[data-more]");
    list.append(...items);
    control.replaceWith(next ?? "");
    (items[0]?.querySelector("a") ?? next?.querySelector("a"))?.focus();
  } catch (error) {
    control.replaceChildren(failure(error, () => showMore(control, url)));
  }
}

document.addEventListener("input", ({ target }) => {
  if (!target.dataset.filter) return;
  const wanted = target.value.trim().toLowerCase();
  for (const row of document.getElementById(target.dataset.filter).rows) {
    row.hidden = !row.cells[0].textContent.toLowerCase().includes(wanted);
  }
});
