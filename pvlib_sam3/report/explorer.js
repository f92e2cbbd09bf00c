const data = JSON.parse(document.getElementById("data").textContent);
const [order, prompt, smallest, largest, status, list, more, choices] =
  ["order", "prompt", "smallest", "largest", "status", "tiles", "more", "choices"].map((id) => document.getElementById(id));
const PAGE = 12;
const iou = ([tp, fp, fn]) => (tp + fp + fn ? tp / (tp + fp + fn) : 1);
const KEYS = { errors: ([, fp, fn]) => -(fp + fn), worst: iou, best: (counts) => -iou(counts) };
let chosen = [];

function add(parent, name, text = "") {
  return parent.appendChild(Object.assign(document.createElement(name), { textContent: text }));
}

function draw(parent, name, attributes) {
  const shape = parent.appendChild(document.createElementNS("http://www.w3.org/2000/svg", name));
  for (const [key, value] of Object.entries(attributes)) shape.setAttribute(key, value);
  return shape;
}

function panel(row, tile, caption) {
  const figure = add(row, "figure");
  const svg = draw(figure, "svg", { viewBox: `0 0 ${data.tile_px} ${data.tile_px}`, role: "img", "aria-label": caption });
  if (tile.image) draw(svg, "image", { href: tile.image, width: data.tile_px, height: data.tile_px });
  add(figure, "figcaption", caption);
  return svg;
}

function show(tile) {
  const section = add(list, "section");
  add(section, "h2", `${tile.name}: ${tile.objects} object${tile.objects === 1 ? "" : "s"}, median ${tile.object_m2} m²`);
  const row = add(section, "div");
  if (tile.image) draw(panel(row, tile, "label"), "path", { d: tile.label, class: "label" });
  data.prompts.forEach((name, index) => {
    const [tp, fp, fn] = tile.counts[index];
    const score = tp + fp + fn ? iou([tp, fp, fn]).toFixed(2) : "undefined";
    const svg = panel(row, tile, `${name}: IoU ${score}\n${tp} found, ${fp} false, ${fn} missed`);
    for (const [x0, y0, x1, y1] of tile[data.marks[index]] ?? []) {
      const d = x1 === undefined ? `M${x0 - 3} ${y0}h6m-3 -3v6` : `M${x0} ${y0}H${x1}V${y1}H${x0}z`;
      draw(svg, "path", { d, class: "given" });
    }
    draw(svg, "path", { d: tile.outlines[index], class: "found" });
  });
}

function showMore() {
  chosen.slice(list.children.length, list.children.length + PAGE).forEach(show);
  more.hidden = list.children.length === chosen.length;
}

function update() {
  const [low, high] = [smallest.value || 0, largest.value || Infinity].map(Number);
  const key = (tile) => KEYS[order.value](tile.counts[prompt.selectedIndex]);
  chosen = data.tiles.filter((tile) => tile.object_m2 >= low && tile.object_m2 <= high).sort((a, b) => key(a) - key(b));
  status.textContent = `${chosen.length} of ${data.tiles.length} tiles`;
  list.replaceChildren();
  showMore();
}

data.prompts.forEach((name) => add(prompt, "option", name));
choices.addEventListener("input", update);
choices.addEventListener("submit", (event) => event.preventDefault());
more.addEventListener("click", showMore);
update();
