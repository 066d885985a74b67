// Draws the page's chart, with its panels laid out again if the window is too narrow for three in a row.
// PANEL has the width of a panel that takes one column, and the gap between two.

const AXIS_AND_PADDING = 110;
const NARROWEST = 260;
const CHARACTER = 7.4;

function fitted(spec, room) {
  const step = PANEL.width + PANEL.gap;
  if (room >= 3 * step - PANEL.gap || !spec.vconcat?.every((row) => row.hconcat)) return spec;
  const columns = Math.min(Math.max(Math.floor((room + PANEL.gap) / (NARROWEST + PANEL.gap)), 1), 3);
  const rows = [];
  let free = 0;
  for (const panel of spec.vconcat.flatMap((row) => row.hconcat)) {
    const span = Math.min(Math.floor((panel.width + PANEL.gap) / step), columns);
    resize(panel, (span * (room + PANEL.gap)) / columns - PANEL.gap);
    if (span > free) {
      rows.push({ ...spec.vconcat[0], hconcat: [] });
      free = columns;
    }
    rows.at(-1).hconcat.push(panel);
    free -= span;
  }
  const most = Math.floor(room / CHARACTER);
  const subtitle = spec.title.subtitle.flatMap((line) => line.match(new RegExp(`\\S.{0,${most}}(?= |$)|\\S{1,${most}}`, "g")));
  const legend = { ...spec.config.legend, layout: { top: { direction: "vertical" } } };
  const title = { ...spec.title, subtitle, limit: room, fontSize: columns > 1 ? 20 : 15 };
  return { ...spec, vconcat: rows, title, config: { ...spec.config, legend } };
}

/** The table's marks are placed in pixels, so they move with its width. */
function resize(panel, width) {
  for (const { mark, encoding } of panel.layer) {
    for (const name of ["x", "x2", "limit"]) if (mark[name] > 0) mark[name] *= width / panel.width;
    if (encoding?.color?.legend) encoding.color.legend.columns = 1;
    if (encoding?.shape?.legend) encoding.shape.legend.columns = 2;
  }
  panel.width = panel.title.limit = width;
}

let drawnFor;

function draw() {
  // A scroll bar may yet appear, so the window's width is steadier than the page's.
  if (drawnFor === innerWidth) return;
  drawnFor = innerWidth;
  const spec = fitted(JSON.parse(document.getElementById("spec").textContent), innerWidth - AXIS_AND_PADDING);
  const theme = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  vegaEmbed("#chart", spec, { renderer: "svg", actions: false, tooltip: { theme } }).catch((error) => {
    document.getElementById("chart").textContent = `The charts could not be drawn: ${error.message}`;
    throw error;
  });
}

let waiting;
addEventListener("resize", () => {
  clearTimeout(waiting);
  waiting = setTimeout(draw, 200);
});
draw();
