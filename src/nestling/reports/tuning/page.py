"""A chart as one HTML page that needs no network."""

import html
import json
from functools import cache
from string import Template

import altair as alt
import vl_convert

from nestling.reports.tuning.board import FAINT, INK, MUTED

_IN_THE_DARK = {
    **dict.fromkeys((INK, "#000", "black"), "#e5eae8"),
    MUTED: "#9eaba7",
    FAINT: "#56625f",
    "white": "#1b201f",
    "#eef0f3": "#2a3130",
    "#f0f2f5": "#252b2a",
    "#e4e7eb": "#39423f",
}
_PAGE = Template("""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
  content="default-src 'none'; script-src 'unsafe-inline' 'unsafe-eval';
    style-src 'unsafe-inline'; img-src data: blob:">
<title>$title</title>
<link rel="icon" href="data:,">
<style>
  :root { color-scheme: light dark; }
  body { margin: 0; background: light-dark(#fff, #1b201f); font-family: system-ui, sans-serif; }
  /* It scrolls and is never scaled, since Vega finds what is under the pointer by its real size. */
  #chart { display: block; width: max-content; margin: 8px auto; user-select: none; }
  @media (prefers-color-scheme: dark) {
    #chart svg { background: none !important; }
    $dark
  }
  /* These lie over the trials, which must still answer to the pointer. */
  #chart g[class*="_brush"] path, #chart g[class*="_hovered_"] path { pointer-events: none; }
  #vg-tooltip-element td.key { max-width: 280px !important; }
</style>
<div id="chart"></div>
<noscript>The charts need JavaScript.</noscript>
<script type="application/json" id="spec">$spec</script>
<script>$libraries</script>
<script>
  const spec = JSON.parse(document.getElementById("spec").textContent);
  const theme = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  vegaEmbed("#chart", spec, { renderer: "svg", actions: false, tooltip: { theme } }).catch((error) => {
    document.getElementById("chart").textContent = "The charts could not be drawn: " + error.message;
    throw error;
  });
</script>
</html>
""")


def to_html(chart: alt.TopLevelMixin, title: str = "Tuning") -> str:
    # With no "<" left, nothing in the data can end the script element.
    spec = json.dumps(chart.to_dict(validate=False), separators=(",", ":")).replace("<", "\\u003c")
    dark = " ".join(
        f'#chart [{part}="{light}"] {{ {part}: {instead}; }}'
        for light, instead in _IN_THE_DARK.items()
        for part in ("fill", "stroke")
    )
    return _PAGE.substitute(title=html.escape(title), spec=spec, libraries=_libraries(), dark=dark)


@cache
def _libraries() -> str:
    return vl_convert.javascript_bundle(None)  # type: ignore[arg-type]
