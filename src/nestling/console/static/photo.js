// A photo that is chosen, or dropped anywhere on the page, is shown and sent at once.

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
  if (form.ariaBusy) return;
  form.photo.files = event.dataTransfer.files;
  send(form);
});
