// A photo that is chosen, or dropped anywhere on the page, is shown and sent at once.
import { say } from "./forms.js";

/** The form appears only once a version is live, which may be after the page loaded. */
function on(type, handle) {
  document.addEventListener(type, (event) => {
    const form = document.querySelector("form[data-photo]");
    if (form) handle(event, form);
  });
}

function send(form) {
  if (!form.photo.files.length) return;
  const preview = form.querySelector("img");
  preview.onload = () => (preview.hidden = false);
  preview.onerror = () => (preview.hidden = true);
  URL.revokeObjectURL(preview.src);
  preview.src = URL.createObjectURL(form.photo.files[0]);
  form.requestSubmit();
  form.photo.value = ""; // Or choosing the same photo again would be no change.
}

on("change", (_, form) => send(form));
on("click", (event, form) => event.target === form.photo && form.ariaBusy && event.preventDefault());
on("dragleave", (_, form) => form.classList.remove("over"));
on("dragover", (event, form) => {
  event.preventDefault();
  form.classList.add("over");
});
on("drop", (event, form) => {
  event.preventDefault();
  form.classList.remove("over");
  if (form.ariaBusy) return say(form, "The last photo is still being answered. Drop this one again after it.");
  const [item] = event.dataTransfer.items;
  if (item?.webkitGetAsEntry()?.isDirectory) return say(form, "That is a folder. Drop one photo, or give the folder to nestling predict.");
  if (event.dataTransfer.files.length !== 1) return say(form, "Drop one photo, as a file. nestling predict takes several.");
  form.photo.files = event.dataTransfer.files;
  send(form);
});
