// Bringing a part of the page up to date in place. What has not changed stays the same node, and so keeps
// its selection, focus, scroll and whatever was typed in it.

/** Parts with data-keep belong to the person, and those with data-load fetch their own content. */
export function morph(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) return morphText(old, fresh.data);
  if (old.matches("[data-keep], [data-load]")) return;
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    if (name === "open" || old.getAttribute(name) === fresh.getAttribute(name)) continue;
    if (fresh.hasAttribute(name)) old.setAttribute(name, fresh.getAttribute(name));
    else old.removeAttribute(name);
  }
  const left = [...old.childNodes];
  for (const child of [...fresh.childNodes]) {
    // Text has nothing to tell it by, so only the very next node can be its twin.
    const at = left.slice(0, child.tagName ? undefined : 1).findIndex((each) => key(each) === key(child));
    if (at < 0) {
      old.insertBefore(child, left[0] ?? null);
      continue;
    }
    for (const gone of left.splice(0, at)) gone.remove();
    morph(left.shift(), child);
  }
  for (const gone of left) gone.remove();
}

function morphText(old, text) {
  if (text.startsWith(old.data)) old.appendData(text.slice(old.length));
  else old.data = text;
}

/** A row is known by where it leads, since a new one at the top moves all the others. */
function key(node) {
  if (!node.tagName) return node.nodeName;
  const kind = node.matches("tr, li") ? node.querySelector("a:not([data-dialog])")?.href : node.className;
  return [node.tagName, node.id, node.dataset.load, kind].join(" ");
}
