// Keeps all that is on screen true. A view is an element with the address of its content: the page itself, a
// dialog, or a part (data-load). Each is fetched again for as long as it can be seen, and patched in place.
//
// After each answer, the document gets an "answered" event. Its `detail` says whether the view changed.
import { morph } from "./morph.js";
import { banner, failure, fetchPage, isOutage } from "./pages.js";

// Milliseconds between two fetches: just after a change, while a person is at the page, and when all is quiet.
const SOONEST = 2000;
const ATTENDED = 5000;
const IDLE = 30_000;
// Parts hold pictures and charts. They follow any change around them at once, so their own turn can be rare.
const PART = 120_000;

const views = new Map();
let attended = 0;
const nearing = new IntersectionObserver(
  (entries) => {
    for (const { target, isIntersecting } of entries) if (views.has(target)) views.get(target).near = isIntersecting;
    check();
  },
  { rootMargin: "600px", scrollMargin: "600px" },
);

export function start() {
  const main = document.querySelector("main");
  Object.assign(add(main, location.href), { stale: false, html: main.innerHTML, content: contentOf(main) });
  announce(main, true);
  setInterval(check, 500);
  document.addEventListener("visibilitychange", check);
  for (const type of ["pointermove", "keydown", "scroll", "focus"]) {
    addEventListener(type, () => (attended = Date.now()), { capture: true, passive: true });
  }
}

/** Fills an element from an address, and keeps it true. */
export const follow = (element, url) => update(add(element, url));

/** After an act, every view is out of date, and so is any answer on its way. Resolves when `node`'s is not. */
export async function refresh(node) {
  for (const view of views.values()) Object.assign(view, { stale: true, turn: null });
  const own = viewOf(node) ?? viewOf(document.querySelector("main"));
  await update(own, true);
}

/** Gives the view around a node another address. */
export function steer(node, url) {
  Object.assign(viewOf(node), { url, stale: true });
  check();
}

export const addressOf = (node) => new URL(viewOf(node)?.url ?? location, location);

/** Adds the next page to a list. Its view then fetches that page too, each time. */
export async function showMore(link) {
  const view = viewOf(link);
  const turn = (view.turn = Symbol());
  try {
    return await extend(link);
  } finally {
    if (!link.isConnected) view.more += 1;
    if (view.turn === turn) view.turn = null;
  }
}

function add(element, url, isPart = false) {
  const now = Date.now();
  const view = { element, url, isPart, near: !isPart, stale: true, more: 0, asked: now, changed: now, took: 0 };
  views.set(element, view);
  if (isPart) nearing.observe(element);
  return view;
}

const viewOf = (node) => node && (views.get(node) ?? viewOf(node.parentElement));

/** A form that is being sent must stay as it is, to show what came of it. */
const isSending = (view) => view.element.querySelector("form[aria-busy]");

function check() {
  for (const [element, view] of views) {
    if (!element.isConnected) {
      views.delete(element);
      nearing.unobserve(element);
    } else if (!document.hidden && view.near && !view.turn && !isSending(view) && isDue(view)) update(view);
  }
  const outage = [...views.values()].find((view) => view.near && view.html && view.error && isOutage(view.error));
  banner("stale", outage ? `This page may be out of date. ${outage.error.message}` : "");
}

function isDue({ stale, isPart, error, asked, changed, took }) {
  const now = Date.now();
  const longest = now - attended < IDLE ? ATTENDED : IDLE;
  // A view that is slow to fetch waits longer, or it would keep the stack busy.
  const wait = isPart && !error ? PART : Math.max(SOONEST, Math.min((now - changed) / 4, longest), Math.min(5 * took, IDLE));
  return stale || now - asked >= wait;
}

async function update(view, evenIfSending = false) {
  const turn = Symbol();
  Object.assign(view, { turn, stale: false, asked: Date.now() });
  const { main, error } = await read(view).catch((error) => ({ error }));
  if (view.turn !== turn) return;
  Object.assign(view, { turn: null, took: Date.now() - view.asked });
  if (isSending(view) && !evenIfSending) return;
  // Whatever else failed in the same outage need not wait for its turn.
  if (view.error && !error) for (const other of views.values()) other.stale ||= Boolean(other.error) && other !== view;
  view.error = error;
  if (!error) announce(view.element, show(view, main));
  else if (error.status === 404 && error.main) announce(view.element, show(view, error.main));
  else if (!view.html) showFailure(view);
  else if (!isOutage(error)) view.element.dispatchEvent(new CustomEvent("refused", { detail: error, bubbles: true }));
  check();
}

async function read({ url, more }) {
  const { main } = await fetchPage(url);
  for (let page = 0; page < more && main.querySelector("[data-more] a"); page++) await extend(main.querySelector("[data-more] a"));
  return { main };
}

async function extend(link) {
  const { main } = await fetchPage(link.getAttribute("href"));
  const control = link.closest("[data-more]");
  const items = [...main.querySelector("[data-items]").children];
  control.parentElement.querySelector("[data-items]").append(...items);
  control.replaceWith(main.querySelector("[data-more]") ?? "");
  return items;
}

/** Returns whether anything changed, a running clock aside. */
function show(view, main) {
  const [{ element }, html, content] = [view, main.innerHTML, contentOf(main)];
  if (html === view.html) return false;
  const changed = content !== view.content;
  if (!view.html) element.replaceChildren();
  Object.assign(view, { html, content, changed: Date.now() });
  if (element.matches("main")) {
    document.title = main.ownerDocument.title;
    morph(document.querySelector(".top"), main.ownerDocument.querySelector(".top"));
    const news = main.querySelector("[data-news]")?.dataset.news ?? "";
    if (news !== element.querySelector("[data-news]")?.dataset.news) document.getElementById("news").textContent = news;
  }
  morph(element, main);
  element.ariaBusy = null;
  if (changed) for (const other of views.values()) other.stale ||= other !== view && element.contains(other.element);
  return changed;
}

function showFailure(view) {
  view.element.ariaBusy = null;
  if (!view.element.textContent.includes(view.error.message)) view.element.replaceChildren(failure(view.error, () => update(view)));
}

function contentOf(main) {
  const copy = main.cloneNode(true);
  for (const clock of copy.querySelectorAll(".steps .number")) clock.remove();
  return copy.innerHTML;
}

function announce(element, changed) {
  for (const part of element.querySelectorAll("[data-load]")) if (!views.has(part)) add(part, part.dataset.load, true);
  element.dispatchEvent(new CustomEvent("answered", { detail: changed, bubbles: true }));
}
