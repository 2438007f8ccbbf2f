// How every page asks Flower, and tells the operator what came of it.
"use strict";

// An address that holds a login cannot be fetched, and the origin never holds one.
const ask = (path, options) => fetch(location.origin + path, {signal: AbortSignal.timeout(15000), ...options});

// Answers with the arguments of `tell`. `preface` goes before an error's own words.
async function post(path, fields, preface = "") {
  try {
    const answer = await ask(path, {method: "POST", body: new URLSearchParams(fields)});
    if (!answer.ok) return [preface + (await answer.text() || `Flower answered with status ${answer.status}.`), "danger"];
    const {message, stopped} = await answer.json();
    return [message, stopped === false ? "warning" : "success"];
  } catch {
    return ["Flower did not answer, so this may or may not have been done.", "danger"];
  }
}

// Bad news stays until it is closed.
function tell(text, kind) {
  const note = $(`<div class="toast border-0 text-bg-${kind}" role="status"><div class="d-flex">
    <div class="toast-body text-break"></div>
    <button type="button" class="btn-close me-2 m-auto flex-shrink-0" data-bs-dismiss="toast" aria-label="Close"></button>
  </div></div>`);
  note.find(".toast-body").text(text);
  note.appendTo("#toast-container")[0].addEventListener("hidden.bs.toast", () => note.remove());
  new bootstrap.Toast(note[0], {autohide: kind === "success"}).show();
}
