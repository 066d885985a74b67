// Reviewing labels. A Keep is saved at once. A drop or a change is a draft, by the image's URI, until it is submitted.
import { clearDrafts, drafts, setDraft } from "./drafts.js";
import { say } from "./forms.js";
import { refresh } from "./live.js";
import { element, fetchPage } from "./pages.js";

const CARD = "form[data-corrections] li[data-uri]";
const choice = (card, value) => card.querySelector(`[type=radio][value=${value}]`);
/** The cards whose Keep is on its way to the stack, or on its way back. */
const saving = new Map();
let saved = Promise.resolve();

document.addEventListener("change", ({ target }) => {
  const card = target.closest(CARD);
  if (!card) return;
  const [change, list] = [choice(card, "change"), card.querySelector("select:not([data-adds])")];
  if (target.matches("select, [type=checkbox]")) change.checked = target !== list || Boolean(list.value);
  if (list && target.type === "radio") list.selectedIndex = change.checked ? list.selectedIndex || 1 : 0;
  const labels = [...card.querySelectorAll("select, [type=checkbox]:checked")].map((each) => each.value);
  const changed = change.checked ? { labels: [...new Set(labels)].filter(Boolean) } : undefined;
  setDraft(card.dataset.uri, choice(card, "drop").checked ? { drop: true } : changed);
  saveKeep(card);
  draw();
});

document.addEventListener("click", ({ target }) => {
  // The list keeps its choice until this is pressed, since arrow keys choose every tag that they pass.
  if (target.matches(`${CARD} [data-add]`)) {
    const list = target.closest(CARD).querySelector("[data-adds]");
    list.value = "";
    list.focus();
    draw();
  } else if (target.matches("[data-corrections] [data-discard]") && confirm("Discard the changes that you have not submitted?")) {
    clearDrafts();
    target.form.reset();
    draw();
  }
});

document.addEventListener("answered", draw);

function draw() {
  const form = document.querySelector("form[data-corrections]");
  if (!form?.querySelector("output")) return;
  for (const card of form.querySelectorAll("li[data-uri]")) drawCard(card, drafts.get(card.dataset.uri));
  const dropped = [...drafts.values()].filter((draft) => draft.drop).length;
  const kept = (form.elements.kept.value = form.querySelectorAll("[value=keep]:checked").length);
  const changes = drafts.size ? `${drafts.size - dropped} to change, ${dropped} to drop` : "No changes yet";
  form.querySelector("output").value = changes + (kept ? `, ${kept} kept` : "");
  form.querySelector("[data-discard]").hidden = !drafts.size;
}

function drawCard(card, draft) {
  const keep = choice(card, "keep");
  keep.checked = !draft && (saving.get(card)?.keep ?? keep.defaultChecked);
  choice(card, "drop").checked = Boolean(draft?.drop);
  choice(card, "change").checked = Boolean(draft?.labels);
  const [list, adds] = ["select:not([data-adds])", "[data-adds]"].map((each) => card.querySelector(each));
  if (list) list.value = draft?.labels?.[0] ?? "";
  if (adds) card.querySelector("[data-add]").hidden = !adds.value;
  if (adds && draft?.labels) drawTags(card, draft.labels, adds.value);
}

function drawTags(card, tags, listed) {
  const boxes = () => [...card.querySelectorAll("[type=checkbox]")];
  for (const tag of tags.filter((tag) => tag !== listed && !boxes().some((box) => box.value === tag))) {
    card.querySelector(".retag").append(element("label", {}, element("input", { type: "checkbox", value: tag }), ` ${tag}`));
  }
  for (const box of boxes()) box.checked = tags.includes(box.value);
}

/** One at a time, so that the last choice is the one that stands. */
function saveKeep(card) {
  const { checked: keep, defaultChecked, form } = choice(card, "keep");
  if (keep === (saving.get(card)?.keep ?? defaultChecked)) return;
  const mine = { keep };
  saving.set(card, mine);
  const body = new URLSearchParams({ uri: card.dataset.uri, keep });
  saved = saved.then(async () => {
    const error = await fetchPage(form.dataset.keeps, { method: "POST", body }).then(() => null, (error) => error);
    await refresh(card);
    if (saving.get(card) === mine) saving.delete(card);
    if (error) say(form, `That choice was not saved. ${error.message}`);
    draw();
  });
}

addEventListener("beforeunload", (event) => saving.size && event.preventDefault());
