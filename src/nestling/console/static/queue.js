// The labelling queue: one image at a time, by keyboard. What a person marks or confirms is a draft, by the
// image's URI, and only drafts are saved.
import { clearDrafts, drafts, setDraft } from "./drafts.js";
import { element } from "./pages.js";

const AHEAD = 3;
/** Each change, as the image's place and its draft before. */
const history = [];
let form, cards, at, listed;
let highlighted = 0;
let wandered = false;

const find = (selector) => form.querySelector(selector);
const search = () => find("[type=search]");
const draftOf = (card) => drafts.get(card.uri)?.labels;
const marks = (card) => draftOf(card) ?? card.saved ?? card.answer;
const isSeen = (card) => card.picture.naturalWidth > 0;
const hasFailed = ({ picture }) => picture.src && picture.complete && !picture.naturalWidth;
const same = (one, other) => other?.length === one.length && one.every((name) => other.includes(name));
const classes = () => [
  ...new Set([...JSON.parse(find("[data-classes]").dataset.classes), ...cards.flatMap((card) => [card.saved ?? [], draftOf(card) ?? []].flat())]),
];

const KEYS = {
  Enter: () => label(marks(cards[at]), 1),
  ArrowLeft: () => wander(-1),
  ArrowRight: () => wander(1),
  Backspace: undo,
  "/": () => search().focus(),
};
const SEARCH_KEYS = {
  Enter: () => search().value.trim() && choose(listed[highlighted]),
  Escape: () => move(at),
  ArrowUp: () => highlight(highlighted - 1),
  ArrowDown: () => highlight(highlighted + 1),
};

document.addEventListener("answered", ({ detail: changed }) => {
  form = document.querySelector("form[data-queue]:has(li)");
  if (!form) return;
  cards = [...form.querySelectorAll("[data-images] > li")].map((item) => {
    const { uri, given, answer } = item.dataset;
    return { item, uri, saved: JSON.parse(given), answer: JSON.parse(answer), picture: item.querySelector("img") };
  });
  for (const card of cards) if (draftOf(card) && same(draftOf(card), card.saved)) setDraft(card.uri);
  // An image that has been erased cannot be saved, and would hold up the others.
  for (const uri of drafts.keys()) if (!cards.some((card) => card.uri === uri)) setDraft(uri);
  at = Math.min(at ?? Math.max(cards.findIndex((card) => !card.saved && !draftOf(card)), 0), cards.length - 1);
  loadPictures();
  if (changed) draw();
});

// A picture's events do not bubble.
for (const type of ["load", "error"]) {
  document.addEventListener(type, ({ target }) => form && target === cards[at].picture && drawState(), { capture: true });
}
document.addEventListener("input", ({ target }) => form && target === search() && highlight(0));
document.addEventListener("click", ({ target }) => {
  if (!form) return;
  KEYS[target.dataset.key]?.();
  if (target.matches("[data-discard]") && confirm("Discard the labels that you have not saved?")) {
    clearDrafts();
    history.length = 0;
    draw();
  }
});

document.addEventListener("keydown", (event) => {
  if (!form || form.ariaBusy || document.querySelector("dialog[open]")) return;
  const { key, target } = event;
  let act;
  if (event.ctrlKey || event.metaKey || event.altKey) act = key === "Enter" && (() => form.requestSubmit());
  else if (target === search()) act = SEARCH_KEYS[key];
  else if (/^[1-9]$/.test(key)) act = listed[key - 1] && (() => choose(listed[key - 1]));
  else if (!(key === "Enter" && target.matches("a, button:not([data-key=Enter]):focus-visible"))) act = KEYS[key];
  if (!act || event.isComposing) return;
  event.preventDefault();
  // A key that is held down would confirm answers that nobody has looked at.
  if (!event.repeat || key.startsWith("Arrow")) act();
});

async function choose(name) {
  if (!classes().includes(name) && !(await mayAdd(name))) return draw();
  const before = marks(cards[at]);
  if (form.dataset.queue === "radio") label([name], 1);
  else label(before.includes(name) ? before.filter((tag) => tag !== name) : [...before, name], 0);
}

/** The dialog opens on its refusal, so that one Enter too many adds nothing. */
function mayAdd(name) {
  const dialog = find("dialog");
  dialog.querySelector("b").textContent = name;
  dialog.onclick = ({ target }) => target.matches("button") && dialog.close(target.value);
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => (dialog.onclose = () => resolve(dialog.returnValue === "add")));
}

function label(labels, step) {
  const card = cards[at];
  if (!isSeen(card)) return draw();
  history.push([at, drafts.get(card.uri)]);
  setDraft(card.uri, { labels });
  wandered = false;
  move(at + step);
}

/** Takes back the last change or, if the person has since moved to a labelled image, that image's label. */
function undo() {
  const [place, before] = (wandered && draftOf(cards[at])) || !history.length ? [at] : history.pop();
  setDraft(cards[place].uri, before);
  move(place);
}

function wander(step) {
  wandered = true;
  move(at + step);
}

function move(place) {
  at = Math.min(Math.max(place, 0), cards.length - 1);
  search().value = "";
  if (form.contains(document.activeElement)) document.activeElement.blur();
  loadPictures();
  highlight(0);
}

function highlight(row) {
  highlighted = row;
  draw();
}

function loadPictures() {
  for (const card of cards.slice(at, at + AHEAD)) if (!card.picture.src || hasFailed(card)) card.picture.src = card.picture.dataset.src;
}

function draw() {
  cards.forEach((card, place) => (card.item.hidden = place !== at));
  drawState();
  drawChoices();
  const left = cards.filter((card) => !draftOf(card) && !card.saved).length;
  find("output").value = `${drafts.size} to save, ${left} not labelled`;
  find("[data-discard]").hidden = !drafts.size;
}

/** Its marks are named here too, since a long list can have them out of view. */
function drawState() {
  const card = cards[at];
  const state = draftOf(card) ? ["good", "Labelled"] : card.saved ? ["good", "Saved earlier"] : ["quiet", "Not labelled yet"];
  const unseen = hasFailed(card) ? ["bad", "The picture did not load. Trying again…"] : ["quiet", "Loading the picture…"];
  const [tone, words] = isSeen(card) ? state : unseen;
  const tags = marks(card).flatMap((name) => [" ", element("span", { className: "tag" }, name)]);
  find("[data-state]").replaceChildren(element("span", { className: `badge ${tone}` }, words), ...tags);
  find("[data-key=Enter]").disabled = !isSeen(card);
}

/** The classes that match the search, an exact one first, and then the search's own text as a new one. */
function drawChoices() {
  const [known, typed] = [classes(), search().value.trim()];
  const matching = known.filter((name) => name.toLowerCase().includes(typed.toLowerCase()));
  const exact = matching.filter((name) => name.toLowerCase() === typed.toLowerCase());
  listed = [...new Set([...exact, ...matching, ...(typed && !exact.length ? [typed] : [])])];
  highlighted = Math.min(Math.max(highlighted, 0), listed.length - 1);
  const rows = listed.map((name, place) => {
    const box = element("input", { type: form.dataset.queue, checked: marks(cards[at]).includes(name), onclick: () => choose(name) });
    const key = typed ? (place === highlighted ? "Enter" : "") : place < 9 ? place + 1 : "";
    return element("label", {}, box, element("span", {}, known.includes(name) ? name : `Add “${name}”`), key && element("kbd", {}, key));
  });
  const choices = find(".choices");
  choices.replaceChildren(...rows);
  const shown = typed ? rows[highlighted] : choices.querySelector(":has(:checked)");
  choices.scrollTop = (shown?.offsetTop ?? 0) - choices.clientHeight / 2;
}
