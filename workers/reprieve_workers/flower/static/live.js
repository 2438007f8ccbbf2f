// Keeps a page up to date. The server renders and escapes everything: this fetches the same page again, and copies
// what has changed in each part that has `data-live`. A button with `data-post` asks its `data-question`, then posts.
"use strict";

const REFRESH_MS = 2000, GIVE_UP_MS = 8000, TYPING_MS = 200;
const byId = (id) => document.getElementById(id);
let timer, newest = 0;

// Nodes that have not changed stay, so that a refresh loses no focus, selection or click. Rows are matched by id.
function update(shown, fresh) {
  const wanted = [...(fresh.tagName === "TBODY" ? fresh.children : fresh.childNodes)];
  if (shown.tagName === "TBODY") {
    const ids = new Set(wanted.map((row) => row.id));
    for (const node of [...shown.childNodes]) if (!ids.has(node.id)) node.remove();
  }
  wanted.forEach((node, index) => {
    const old = shown.childNodes[index];
    if (!old || node.id && node.id !== old.id) shown.insertBefore(node, old ?? null);
    else if (!node.cloneNode().isEqualNode(old.cloneNode())) old.replaceWith(node);
    else if (!node.isEqualNode(old)) update(old, node);
  });
  while (shown.childNodes.length > wanted.length) shown.lastChild.remove();
}

function showStatus(isFresh) {
  byId("live-indicator").className = `status-dot status-dot-${isFresh ? "live" : "error"}`;
  byId("live-updated").textContent = isFresh ? `Updated ${new Date().toLocaleTimeString()}` : "Update failed";
}

function element(tag, className, textContent) {
  return Object.assign(document.createElement(tag), {className, textContent});
}

async function refresh() {
  clearTimeout(timer);
  const mine = ++newest;
  let page, cause = "Flower is not answering";
  try {
    const answer = await ask(location.pathname + location.search, {signal: AbortSignal.timeout(GIVE_UP_MS)});
    const text = await answer.text();
    page = new DOMParser().parseFromString(text, "text/html");
    cause = answer.headers.get("Content-Type") === "text/plain" ? text : `Flower answered with status ${answer.status}`;
  } catch {
    page = null;
  }
  if (mine !== newest) return;
  const isOurs = Boolean(page?.getElementById("live-problem"));
  // Old figures would pass for current ones, so only a part marked "kept" outlasts a failure.
  for (const part of document.querySelectorAll("[data-live]")) {
    if (isOurs) update(part, page.getElementById(part.id));
    else if (part.dataset.live !== "kept") part.replaceChildren();
  }
  if (!isOurs) byId("live-problem").append(element("p", "alert alert-danger", `Nothing can be shown. ${cause}.`));
  goOn();
}

function goOn() {
  showStatus(!document.querySelector("#live-problem .alert-danger"));
  if (!document.hidden) timer = setTimeout(refresh, REFRESH_MS);
}

document.addEventListener("click", async ({target}) => {
  // Rows move as calls end, so the question names the one that was hit.
  if (!target.dataset.post || !confirm(target.dataset.question)) return;
  tell(...await post(target.dataset.post, {}, "It may not have been done. "));
  refresh();
});

byId("live-search")?.addEventListener("input", ({target}) => {
  const query = new URLSearchParams(location.search);
  query.set("q", target.value);
  query.delete("page");
  history.replaceState(null, "", `?${query}`);
  clearTimeout(timer);
  newest++;
  timer = setTimeout(refresh, TYPING_MS);
});

document.addEventListener("visibilitychange", () => document.hidden || refresh());
goOn();
