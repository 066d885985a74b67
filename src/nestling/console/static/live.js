// Parts that load when they come into view (data-load), and parts that keep up to date (data-poll).
import { morph } from "./morph.js";
import { failure, fetchPage, loading } from "./pages.js";

const timers = new WeakMap();
const started = new WeakSet();
const nearing = new IntersectionObserver(
  (entries) => {
    for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
      nearing.unobserve(target);
      load(target, target.dataset.load);
    }
  },
  { rootMargin: "600px", scrollMargin: "600px" },
);

export function activate(root) {
  for (const part of root.querySelectorAll("[data-load]")) {
    if (!started.has(part)) nearing.observe(part);
    started.add(part);
  }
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

function follow(part) {
  clearTimeout(timers.get(part));
  if (!part.isConnected || !part.dataset.poll) return;
  const tick = () => (document.hidden || part.querySelector("form[aria-busy]") ? follow(part) : refresh(part));
  timers.set(part, setTimeout(tick, part.dataset.poll * 1000));
}

export async function refresh(part) {
  const stale = document.getElementById("stale");
  const asked = (part.asked = Symbol());
  try {
    const fresh = (await fetchPage(part.dataset.from ?? location.href)).main.querySelector(`#${part.id}`);
    if (asked !== part.asked) return; // A later answer is on its way, and this one may be older than an act.
    stale.hidden = true;
    if (fresh.dataset.news !== part.dataset.news) {
      document.getElementById("news").textContent = fresh.dataset.news;
      // A refusal was about how things stood before.
      for (const refusal of part.querySelectorAll("[role=alert][data-keep]")) refusal.hidden = true;
    }
    morph(part, fresh);
    activate(part);
  } catch (error) {
    stale.textContent = `This page may be out of date. ${error.message}`;
    stale.hidden = false;
  }
  follow(part);
}

document.addEventListener("visibilitychange", () => {
  if (!document.hidden) document.querySelectorAll("[data-poll]").forEach(refresh);
});
