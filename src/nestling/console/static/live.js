// Parts that load when they come into view (data-load), and parts that keep up to date (data-poll).
import { failure, fetchPage, loading } from "./pages.js";

const nearing = new IntersectionObserver(
  (entries) => {
    for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
      nearing.unobserve(target);
      load(target, target.dataset.load);
    }
  },
  { rootMargin: "600px" },
);

export function activate(root) {
  root.querySelectorAll("[data-load]").forEach((part) => nearing.observe(part));
  root.querySelectorAll("[data-poll]").forEach((part) => follow(part));
}

export async function load(part, url) {
  part.replaceChildren(loading());
  try {
    part.replaceChildren(...(await fetchPage(url)).main.childNodes);
    activate(part);
  } catch (error) {
    part.replaceChildren(failure(error, () => load(part, url)));
  }
  part.removeAttribute("aria-busy");
}

async function follow(part) {
  const stale = document.getElementById("stale");
  let shown = part.outerHTML;
  while (part.dataset.poll) {
    await new Promise((resolve) => setTimeout(resolve, part.dataset.poll * 1000));
    if (!part.isConnected) return;
    if (document.hidden || inUse(part)) continue;
    try {
      const fresh = (await fetchPage(part.dataset.from ?? location.href)).main.querySelector(`#${part.id}`);
      stale.hidden = true;
      if (fresh.outerHTML === shown || inUse(part)) continue;
      shown = fresh.outerHTML;
      part = swap(part, fresh);
    } catch (error) {
      stale.textContent = `This page may be out of date. ${error.message}`;
      stale.hidden = false;
    }
  }
}

/** Replacing it now would lose text that is being copied, or a form's answer. */
function inUse(part) {
  const selection = getSelection();
  return (!selection.isCollapsed && part.contains(selection.anchorNode)) || part.querySelector("form[aria-busy]");
}

/** Keeps what was typed (data-keep), the keyboard's place, and how far a log is scrolled. */
function swap(part, fresh) {
  const stops = (root) => [...root.querySelectorAll("a, button, textarea, [tabindex]")];
  const before = stops(part).map((stop) => ({ stop, top: stop.scrollTop, focused: stop === document.activeElement }));
  for (const kept of part.querySelectorAll("[data-keep]")) fresh.querySelector(`#${kept.id}`)?.replaceWith(kept);
  if (fresh.dataset.news !== part.dataset.news) document.getElementById("news").textContent = fresh.dataset.news;
  part.replaceWith(fresh);
  const after = stops(fresh);
  for (const { stop, top, focused } of before.filter((old) => old.top || old.focused)) {
    const twin = after.find((other) => other.cloneNode().isEqualNode(stop.cloneNode()));
    twin?.scrollTo({ top });
    if (focused) twin?.focus({ preventScroll: true });
  }
  activate(fresh);
  return fresh;
}
