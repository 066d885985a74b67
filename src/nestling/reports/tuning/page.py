"""A chart as one HTML page that needs no network."""

import html
import json
from functools import cache
from string import Template

import altair as alt
import vl_convert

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
  body { margin: 0; background: white; font-family: system-ui, sans-serif; }
  #chart { display: block; max-width: 1280px; margin: 8px auto; user-select: none; }
  #chart > svg, #chart .chart-wrapper > svg { max-width: 100%; height: auto; }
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
  vegaEmbed("#chart", spec, { renderer: "svg", actions: false }).catch((error) => {
    document.getElementById("chart").textContent = "The charts could not be drawn: " + error.message;
    throw error;
  });
</script>
</html>
""")


def to_html(chart: alt.TopLevelMixin, title: str = "Tuning") -> str:
    # With no "<" left, nothing in the data can end the script element.
    spec = json.dumps(chart.to_dict(validate=False), separators=(",", ":")).replace("<", "\\u003c")
    return _PAGE.substitute(title=html.escape(title), spec=spec, libraries=_libraries())


@cache
def _libraries() -> str:
    return vl_convert.javascript_bundle(None)  # type: ignore[arg-type]
