// The labelling queue: one image at a time, by keyboard. Only what a person confirmed is sent.
import { element } from "./pages.js";

const form = document.querySelector("form[data-queue]");
const find = (selector) => form.querySelector(selector);
const cards = [...(form?.querySelectorAll("[data-images] > li") ?? [])].map((item) => ({
  item,
  saved: JSON.parse(item.dataset.given),
  marked: null,
  confirmed: false,
}));
const marks = (card) => card.marked ?? card.saved ?? JSON.parse(card.item.dataset.answer);
const choosesSeveral = form?.dataset.queue === "checkbox";
const AHEAD = 3;
let classes, search, listed, at;

const KEYS = {
  Enter: confirm,
  ArrowLeft: () => show(at - 1),
  ArrowRight: () => show(at + 1),
  Backspace: () => {
    Object.assign(cards[at], { marked: null, confirmed: false });
    show(at);
  },
  "/": () => search.focus(),
};

if (cards.length) {
  classes = new Set([...JSON.parse(find("[data-classes]").dataset.classes), ...cards.flatMap((card) => card.saved ?? [])]);
  search = find("[type=search]");
  search.addEventListener("input", list);
  document.addEventListener("keydown", press);
  form.addEventListener("click", ({ target }) => KEYS[target.dataset.key]?.());
  addEventListener("beforeunload", (event) => {
    if (cards.some((card) => card.confirmed) && !form.hasAttribute("aria-busy")) event.preventDefault();
  });
  restore();
  show(cards.findIndex((card) => !card.saved && !card.confirmed));
}

/** What was confirmed in this tab before a refresh, and has not been saved since. */
function restore() {
  const same = (one, other) => other?.length === one.length && one.every((name) => other.includes(name));
  for (const [place, names] of JSON.parse(sessionStorage.getItem(location.pathname)) ?? []) {
    if (!same(names, cards[place].saved)) Object.assign(cards[place], { marked: names, confirmed: true });
    for (const name of names) classes.add(name);
  }
}

function press(event) {
  const { key, target } = event;
  let act;
  if (event.ctrlKey || event.metaKey || event.altKey) act = key === "Enter" && (() => form.requestSubmit());
  else if (target === search) act = { Enter: () => search.value.trim() && choose(listed[0]), Escape: () => show(at) }[key];
  else if (/^[1-9]$/.test(key)) act = listed[key - 1] && (() => choose(listed[key - 1]));
  else if (!(key === "Enter" && target.matches("a, button:not([data-key=Enter]):focus-visible"))) act = KEYS[key];
  if (!act || event.isComposing) return;
  event.preventDefault();
  // A key that is held down would confirm answers that nobody has looked at.
  if (!event.repeat || key.startsWith("Arrow")) act();
}

function choose(name) {
  const card = cards[at];
  const before = marks(card);
  classes.add(name);
  card.marked = !choosesSeveral ? [name] : before.includes(name) ? before.filter((tag) => tag !== name) : [...before, name];
  if (choosesSeveral) show(at);
  else confirm();
}

function confirm() {
  cards[at].confirmed = true;
  show(at + 1);
}

function show(place) {
  at = Math.min(Math.max(place, 0), cards.length - 1);
  cards.forEach((card, each) => (card.item.hidden = each !== at));
  for (const { item } of cards.slice(at, at + AHEAD)) {
    const picture = item.querySelector("img");
    if (!picture.src) picture.src = picture.dataset.src;
  }
  search.value = "";
  if (form.contains(document.activeElement)) document.activeElement.blur();
  const { confirmed, saved } = cards[at];
  const state = confirmed ? ["good", "Labelled"] : saved ? ["good", "Saved earlier"] : ["quiet", "Not labelled yet"];
  find("[data-state]").replaceChildren(element("span", { className: `badge ${state[0]}` }, state[1]));
  list();
  tally();
}

/** The classes that match the search, an exact one first, and then the search's own text as a new one. */
function list() {
  const typed = search.value.trim();
  const lower = typed.toLowerCase();
  const matching = [...classes].filter((name) => name.toLowerCase().includes(lower));
  const exact = matching.filter((name) => name.toLowerCase() === lower);
  listed = [...new Set([...exact, ...matching, ...(typed && !exact.length ? [typed] : [])])];
  const rows = listed.map((name, place) => {
    const box = element("input", { type: form.dataset.queue, checked: marks(cards[at]).includes(name), onclick: () => choose(name) });
    const key = typed ? (place ? "" : "Enter") : place < 9 ? place + 1 : "";
    return element("label", {}, box, element("span", {}, classes.has(name) ? name : `Add “${name}”`), key && element("kbd", {}, key));
  });
  const choices = find(".choices");
  choices.replaceChildren(...rows);
  choices.scrollTop = (choices.querySelector(":has(:checked)")?.offsetTop ?? 0) - choices.clientHeight / 2;
}

function tally() {
  const field = (name, value) => element("input", { type: "hidden", name, value });
  const done = cards.filter((card) => card.confirmed);
  const fields = done.flatMap((card, place) => [
    field("card", place),
    field(`uri-${place}`, card.item.dataset.uri),
    ...marks(card).map((name) => field(`labels-${place}`, name)),
  ]);
  sessionStorage.setItem(location.pathname, JSON.stringify(done.map((card) => [cards.indexOf(card), marks(card)])));
  find("[data-fields]").replaceChildren(...fields);
  find("output").value = `${done.length} to save, ${cards.filter((card) => !card.confirmed && !card.saved).length} not labelled`;
}
