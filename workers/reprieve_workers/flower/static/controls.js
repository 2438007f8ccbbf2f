// Takes over the buttons of Flower's worker and task pages, to ask first, tell what happened, and show the result.
"use strict";

(() => {
  const WATCH_MS = 1000;
  // These outlast a redraw, with what was typed in them and Flower's listeners.
  const KEPT = ["#pool-size", "#add-consumer-name", ".worker-tabs-nav", ".task-uuid-copy", ".task-traceback-copy"];
  const find = (selector) => document.querySelector(selector);
  const root = `/${find("#url_prefix").value}/`.replace(/\/+/g, "/");
  const worker = find("#workername")?.textContent, call = find("#taskid")?.textContent;
  let newest = 0;

  // Answers whether the page is now up to date.
  async function redraw() {
    const mine = ++newest;
    const text = await ask(location.pathname).then((answer) => answer.text()).catch(() => "");
    const fresh = new DOMParser().parseFromString(text, "text/html").querySelector("main");
    if (!fresh?.querySelector("#workername, #taskid")) return false;
    if (mine !== newest) return true;
    const focused = document.activeElement.id, tab = find(".tab-pane.active")?.id;
    for (const selector of KEPT) if (find(selector)) fresh.querySelector(selector)?.replaceWith(find(selector));
    for (const pane of tab ? fresh.querySelectorAll(".tab-pane") : []) $(pane).toggleClass("show active", pane.id === tab);
    find("main").replaceWith(fresh);
    document.getElementById(focused)?.focus({preventScroll: true});
    return true;
  }

  async function send(route, target, fields, question) {
    if (question && !confirm(question)) return;
    const [text, kind] = await post(`${root}api/${route}/${encodeURIComponent(target)}`, fields);
    if (kind === "success") await redraw();
    tell(text, kind);
  }

  async function refresh() {
    if (!await redraw()) tell("Not refreshed: Flower or Redis is not answering.", "danger");
    else if (find(".worker-tabs")) tell("Refreshed", "success");
    else tell("There are no figures to show: the worker is not answering.", "danger");
  }

  const cancel = () => send("task/revoke", call, {}, `Cancel call ${call}, and stop all its processes?`);
  const ACTIONS = {
    "#task-revoke, #task-terminate": cancel,
    "#worker-refresh": refresh,
    "#worker-shutdown": () => send("worker/shutdown", worker, {},
      `Shut down ${worker}? It will exit when its running calls have ended. This cannot be undone.`),
    "#worker-pool-grow": () => send("worker/pool/grow", worker, {n: find("#pool-size").value}),
    "#worker-pool-shrink": () => send("worker/pool/shrink", worker, {n: find("#pool-size").value}),
    "#worker-add-consumer": () => send("worker/queue/add-consumer", worker, {queue: find("#add-consumer-name").value}),
    "#worker-queues button": (button) => send("worker/queue/cancel-consumer", worker,
      {queue: button.closest("tr").cells[0].textContent}),
  };

  // It captures the click, so that Flower's own listener never gets it.
  document.addEventListener("click", async (event) => {
    const button = event.target.closest("button");
    const selector = Object.keys(ACTIONS).find((each) => button?.matches(each));
    if (!selector) return;
    event.stopPropagation();
    if (button.ariaBusy) return;
    $(".dropdown-toggle.show").dropdown("hide");
    button.ariaBusy = "true";
    find("#toast-container").replaceChildren();
    await ACTIONS[selector](button);
    button.ariaBusy = null;
  }, true);

  async function watchState() {
    if (!document.hidden) {
      const rows = await ask(`${root}workers?json=1`).then((answer) => answer.json()).catch(() => null);
      const shown = find("#worker-state"), now = rows?.data.find((row) => row.hostname === worker)?.state ?? "offline";
      if (!rows) [shown.dataset.state, shown.textContent] = ["", "Its state is unknown: Flower or Redis is not answering."];
      else if (now !== shown.dataset.state && !(now === "offline" && shown.dataset.state === "unknown")) await redraw();
    }
    setTimeout(watchState, WATCH_MS);
  }

  if (worker) setTimeout(watchState, WATCH_MS);
  if (find("#workers-table")) {
    // Flower makes the table once the page has loaded, and `columns` outranks its `columnDefs`.
    const render = (_, type, row) => ({
      display: $("<span>", {class: `badge text-bg-${row.colour}`, text: row.label, title: row.meaning})[0].outerHTML,
      filter: row.label,
    })[type] ?? (row.state === "offline" ? "" : row.label);  // Those that have left are sorted last.
    $.fn.dataTable.defaults.columns = $("#workers-table thead th").get().map((_, index) => index === 1 ? {render} : null);
  }
})();
