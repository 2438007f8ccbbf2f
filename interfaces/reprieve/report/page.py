"""The report as one HTML page that runs no script and loads nothing."""

from collections.abc import Iterable, Iterator
from importlib.resources import files
from xml.etree.ElementTree import Element, tostring

from reprieve.report import sections
from reprieve.report.charts import latency_chart, timeline
from reprieve.report.findings import Findings
from reprieve.report.markup import tag
from reprieve_policies.analysis.history import Journal, Run

_POLICY = {
    "http-equiv": "Content-Security-Policy",
    "content": "default-src 'none'; style-src 'unsafe-inline'",
}


def render_page(findings: Findings, shown: Journal, drawn: list[Run]) -> str:
    head = [
        tag("meta", charset="utf-8"),
        Element("meta", _POLICY),
        Element("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", "Reprieve report"),
        tag("style", (files(__package__) / "page.css").read_text(encoding="utf-8")),
    ]
    page = tag("html", [tag("head", head), tag("body", _body(findings, shown, drawn))], lang="en")
    return f"<!doctype html>\n{tostring(page, encoding='unicode', method='html')}\n"


def _body(findings: Findings, shown: Journal, drawn: list[Run]) -> Iterator[Element]:
    yield tag("h1", "Reprieve report")
    yield tag("p", sections.headline(findings))
    yield from (tag("p", warning, "warning") for warning in findings["warnings"])
    yield from map(_section, sections.diagnosis_sections(findings))
    yield from map(_section, sections.stop_sections(findings))
    verdicts = {
        run["run"]: f"{run['diagnosis'].capitalize()}: {run['evidence']}." for run in findings["diagnoses"]
    }
    promotions = {event.call: event.at for event in shown.events if event.call and event.kind == "promotion"}
    for run in drawn:
        title = f"Timeline of run {run.id}, {sections.agent_name(run.agent)}"
        yield _section(sections.Section(title, verdicts.get(run.id, "")), timeline(run, promotions))
    for section in sections.latency_sections(findings):
        yield _section(section, [latency_chart(findings["latency"][: sections.MOST_ROWS], shown.calls)])
    yield from map(_section, sections.count_sections(findings))
    yield from map(_section, sections.suggestion_sections(findings))


def _section(section: sections.Section, figures: Iterable[Element] = ()) -> Element:
    parts = [tag("h2", section.title), *[tag("p", section.text)] * bool(section.text), *figures]
    if section.rows:
        header = tag("tr", [tag("th", name, scope="col") for name in section.headers])
        # On a phone each row is a block of its own, where a cell shows its column's name.
        names = [{"data-name": name} for name in section.headers]
        rows = [
            tag("tr", [tag("td", cell, "", **name) for cell, name in zip(row, names, strict=True)])
            for row in section.rows
        ]
        parts.append(tag("table", [tag("thead", [header]), tag("tbody", rows)]))
    if section.left_out:
        parts.append(tag("p", f"And {section.left_out:,} more, which --json lists.", "note"))
    if section.code:
        parts.append(tag("pre", section.code))
    return tag("section", parts)
