// Bringing a part of the page up to date in place. What has not changed stays the same node, and so keeps
// its selection, focus, scroll and whatever was typed in it.

// These belong to the person or to a script, or fetch their own content.
const LEFT_ALONE = "[data-keep], [data-load], [role=alert], textarea";
const OWN_ATTRIBUTES = ["open", "aria-busy", "disabled"];
const STATEFUL = "form, details, iframe, [data-keep], [data-load]";

/** Gives `old` the children of `fresh`, which it takes apart. */
export function morph(old, fresh) {
  const left = [...old.childNodes];
  const wanted = [...fresh.childNodes];
  for (const [place, child] of wanted.entries()) {
    const at = twin(child, left, wanted.slice(place + 1));
    if (at < 0) {
      old.insertBefore(child, left[0] ?? null);
      continue;
    }
    for (const gone of left.splice(0, at)) gone.remove();
    patch(left.shift(), child);
  }
  for (const gone of left) gone.remove();
}

/** The place of a node's twin among those that are left. Those before it will go, so none may be needed later. */
function twin(node, left, later) {
  // Text has nothing to tell it by, so only the very next node can be its twin.
  for (const [place, each] of left.slice(0, node.tagName ? undefined : 1).entries()) {
    if (key(each) === key(node)) return place;
    const isStateful = each.tagName && (each.matches(STATEFUL) || each.querySelector(STATEFUL));
    if (isStateful && later.some((other) => key(other) === key(each))) break;
  }
  return -1;
}

function patch(old, fresh) {
  if (!old.tagName) {
    if (fresh.data.startsWith(old.data)) old.appendData(fresh.data.slice(old.length));
    else old.data = fresh.data;
  } else if (!old.matches(LEFT_ALONE) && !old.isEqualNode(fresh)) {
    for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
      if (OWN_ATTRIBUTES.includes(name) || old.getAttribute(name) === fresh.getAttribute(name)) continue;
      if (fresh.hasAttribute(name)) old.setAttribute(name, fresh.getAttribute(name));
      else old.removeAttribute(name);
    }
    morph(old, fresh);
  }
}

/** What tells a node from its siblings, since a new one among them moves the others. */
function key(node) {
  if (!node.tagName) return node.nodeName;
  return [node.tagName, node.id, node.dataset.load, node.dataset.uri, subject(node)].join(" ");
}

function subject(node) {
  if (node.matches("[role=alert]")) return "alert";
  if (node.matches("form")) return node.getAttribute("action");
  if (node.matches("section")) return node.querySelector(":scope > h2")?.firstChild?.textContent;
  if (node.matches("tr, li")) return node.querySelector("a:not([data-dialog])")?.getAttribute("href");
  return node.matches("button") ? node.textContent : node.getAttribute("class");
}
