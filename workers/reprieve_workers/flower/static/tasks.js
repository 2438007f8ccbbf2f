// Makes the run in each row of the Tasks page a link to that call on the run's page.
"use strict";

jQuery("#tasks-table").on("draw.dt", ({target}) => {
  const column = [...target.tHead.rows[0].cells].findIndex((cell) => cell.dataset.column === "kwargs");
  for (const row of target.tBodies[0].rows) {
    const cell = row.cells[column], [, owner, run] = cell?.textContent.match(/^(.*)run=(\w+)$/s) ?? [];
    if (!run) continue;
    const call = encodeURIComponent(row.id), href = `runs/${run}?call=${call}#call-${call}`;
    cell.replaceChildren(owner, Object.assign(document.createElement("a"), {href, textContent: `run=${run}`}));
  }
});
