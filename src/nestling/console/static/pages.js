// Fetching the console's own pages, and saying so when that fails.

/** A page, or the address that it sends on to. It throws an Error whose message is for the user. */
export async function fetchPage(url, options) {
  const [response, text] = await fetch(url, options)
    .then(async (answer) => [answer, await answer.text()])
    .catch(() => {
      throw new Error("The console is not answering. Start it again, and open the address that it prints.");
    });
  // The action has happened, so a failure of the next page must not look like a refusal.
  if (response.redirected) return { next: response.url };
  const page = new DOMParser().parseFromString(text, "text/html");
  const main = page.querySelector("main");
  if (response.ok) return { main };
  const message = (page.getElementById("error") ?? page.body).textContent;
  throw Object.assign(new Error(message), { status: response.status, main });
}

/** Whether an error says nothing of the request itself, which may succeed later. */
export const isOutage = ({ status }) => !status || status >= 500 || status === 403 || status === 429;

export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

export const loading = () => element("p", { className: "loading" }, "Loading…");

export function failure(error, retry) {
  const again = element("button", { type: "button", className: "link", onclick: retry }, "Try again");
  return element("p", { className: "notice bad", role: "alert" }, error.message, " ", again);
}

/** Shows one of the notices at the top of the page, or with no text hides it. */
export function banner(id, text) {
  const notice = document.getElementById(id);
  if (notice.textContent !== text) Object.assign(notice, { textContent: text, hidden: !text });
}

/** Tells the person something that has no place left on the page, until they dismiss it. */
export function remark(text, onDismiss) {
  const dismiss = element("button", { type: "button", className: "link" }, "Dismiss");
  const notice = element("p", { className: "notice warn", role: "alert" }, text, " ", dismiss);
  dismiss.onclick = () => {
    notice.remove();
    onDismiss?.();
  };
  document.getElementById("banners").append(notice);
}
