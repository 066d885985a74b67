// A link with data-dialog opens its page over this one. With the value "single", it is as wide as one image.
import { follow } from "./live.js";
import { element, loading } from "./pages.js";

document.addEventListener("click", async (event) => {
  const link = event.target.closest("a[data-dialog]");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  const content = element("div", {}, loading());
  const close = element("button", { className: "close", onclick: () => dialog.close() }, "Close");
  const onclose = () => {
    dialog.remove();
    link.focus({ preventScroll: true });
  };
  const dialog = element("dialog", { className: `sheet ${link.dataset.dialog}`, closedBy: "any", onclose }, close, content);
  document.body.append(dialog);
  dialog.showModal();
  await follow(content, link.href);
  dialog.ariaLabel = content.querySelector("h2")?.textContent;
});
