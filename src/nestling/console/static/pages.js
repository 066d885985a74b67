// Fetching the console's own pages, and saying so when that fails.

/** A page's <main>, or the address that it sends on to. It throws an Error whose message is for the user. */
export async function fetchPage(url, options) {
  const response = await fetch(url, options).catch(() => {
    throw new Error("The console is not answering. Run nestling console again.");
  });
  // The action has happened, so a failure of the next page must not look like a refusal.
  if (response.redirected) return { next: response.url };
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  if (!response.ok) throw new Error((page.getElementById("error") ?? page.body).textContent);
  return { main: page.querySelector("main") };
}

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
