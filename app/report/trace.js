// Traces laid-out blocks into a standalone SVG: boxes become rectangles, text stays text, and charts are Plotly's own
// SVG. It uses only what drawing programs read, so no foreignObject, no style sheet and no rgba().

const SVG = "http://www.w3.org/2000/svg";
const MOST_CELLS = 70_000; // a larger map stays a picture, as it would bring a drawing program to a halt
const AXIS_ROOM = 170, SMALLEST_LABEL = 3.5; // pixels
const PNG_SCALE = 3, PNG_LONGEST_SIDE = 32_000;

function shape(tag, attributes, ...children) {
  const element = document.createElementNS(SVG, tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (value != null) element.setAttribute(name, typeof value === "number" ? +value.toFixed(2) : value);
  }
  element.append(...children);
  return element;
}

function paint(colour, property = "fill", opacity = `${property}-opacity`) {
  const [red, green, blue, alpha = 1] = colour.match(/[\d.]+/g).map(Number);
  return {[property]: `rgb(${red},${green},${blue})`, [opacity]: alpha < 1 ? String(alpha) : null};
}

const isClear = colour => paint(colour)["fill-opacity"] === "0";

async function trace(root) {
  Object.assign(root.style, {position: "absolute", left: 0, top: 0});
  const font = getComputedStyle(root);
  for (const chart of root.querySelectorAll(".hm-chart")) {
    const {data, layout} = JSON.parse(chart.dataset.figure);
    Object.assign(layout.font, {family: font.fontFamily, color: font.color});
    labelEveryCell(layout.xaxis, chart.clientWidth - AXIS_ROOM);
    labelEveryCell(layout.yaxis, layout.height - AXIS_ROOM);
    await Plotly.newPlot(chart, data, layout, {staticPlot: true});
  }
  const {width, height} = root.getBoundingClientRect();
  const size = {width: Math.ceil(width), height: Math.ceil(height)};
  const svg = shape("svg", {...size, viewBox: `0 0 ${size.width} ${size.height}`, "font-family": font.fontFamily});
  svg.append(shape("rect", {...size, fill: "white"}), ...await traceElement(root));
  for (const image of svg.querySelectorAll("image")) image.replaceWith(await cellsOf(image));
  // XML has no way to write most control characters.
  return new XMLSerializer().serializeToString(svg).toWellFormed().replace(/[\0-\b\v\f\x0e-\x1f\ufffe\uffff]/g, "\ufffd");
}

// On a page, zooming in brings out a long axis's labels. A figure can only write them smaller.
function labelEveryCell(axis, length) {
  if (!axis?.labelalias || axis.dtick) return;
  const size = Math.min(length / Object.keys(axis.labelalias).length, 13);
  if (size >= SMALLEST_LABEL) Object.assign(axis, {dtick: 1, ticks: "", tickfont: {size}});
}

async function traceElement(element) {
  if (!element.checkVisibility()) return [];
  const style = getComputedStyle(element);
  const {x, y, width, height} = element.getBoundingClientRect();
  if (element.matches(".hm-chart")) {
    const address = await Plotly.toImage(element, {format: "svg", width, height});
    const source = decodeURIComponent(address.slice(address.indexOf(",") + 1));
    const chart = new DOMParser().parseFromString(source, "text/html").querySelector("svg");
    return [shape("g", {transform: `translate(${x} ${y})`}, ...chart.children)];
  }
  const shapes = [...element.getClientRects()].flatMap(box => traceBox(box, style));
  if (element.matches('img[src^="data:image/svg+xml;base64,"]')) {
    const drawing = new DOMParser().parseFromString(atob(element.src.split(",")[1]), "image/svg+xml").documentElement;
    const transform = `translate(${x} ${y}) scale(${width / element.naturalWidth})`;
    shapes.push(shape("g", {transform}, ...drawing.children));
  } else if (element.matches("img")) shapes.push(shape("image", {x, y, width, height, href: element.src}));
  for (const child of element.childNodes) {
    shapes.push(...(child instanceof Text ? traceText(child, style) : await traceElement(child)));
  }
  return style.opacity < 1 ? [shape("g", {opacity: style.opacity}, ...shapes)] : shapes;
}

let gradients = 0;

function traceBox({x, y, width, height}, style) {
  const box = {x, y, width, height, rx: parseFloat(style.borderTopLeftRadius) || null};
  const shapes = isClear(style.backgroundColor) ? [] : [shape("rect", {...box, ...paint(style.backgroundColor)})];
  const stops = [...style.backgroundImage.matchAll(/(rgba?\(.*?\)) ([\d.]+%)/g)];
  if (style.backgroundImage.startsWith("repeating")) {
    const id = `hatch${++gradients}`, stripe = shape("rect", {width: 1.4, height: 6, ...paint(stops[0][1])});
    const tile = {id, width: 6, height: 6, patternUnits: "userSpaceOnUse", patternTransform: "rotate(45)"};
    shapes.push(shape("pattern", tile, stripe), shape("rect", {...box, fill: `url(#${id})`}));
  } else if (stops.length) {
    const id = `gradient${++gradients}`;
    const ramp = stops.map(([, colour, offset]) => shape("stop", {offset, ...paint(colour, "stop-color", "stop-opacity")}));
    shapes.push(shape("linearGradient", {id}, ...ramp), shape("rect", {...box, fill: `url(#${id})`}));
  }
  for (const side of ["Top", "Right", "Bottom", "Left"]) {
    const thickness = parseFloat(style[`border${side}Width`]);
    const edge = {
      Top: {height: thickness},
      Right: {x: x + width - thickness, width: thickness},
      Bottom: {y: y + height - thickness, height: thickness},
      Left: {width: thickness},
    }[side];
    if (thickness) shapes.push(shape("rect", {x, y, width, height, ...edge, ...paint(style[`border${side}Color`])}));
  }
  if (style.outlineStyle !== "none") {
    const stroke = {fill: "none", "stroke-width": parseFloat(style.outlineWidth), ...paint(style.outlineColor, "stroke")};
    shapes.push(shape("rect", {...box, ...stroke, "stroke-dasharray": {dashed: "5 3", dotted: "2 3"}[style.outlineStyle]}));
  }
  return shapes;
}

const ruler = document.createElement("canvas").getContext("2d");

function traceText(node, style) {
  ruler.font = `${style.fontStyle} ${style.fontWeight} ${style.fontSize} ${style.fontFamily}`;
  const ascent = ruler.measureText("x").fontBoundingBoxAscent;
  return runsOf(node).flatMap(run => {
    const text = shape("text", {
      x: run.leftwards ? run.right : run.left,
      y: run.top + ascent,
      direction: run.leftwards ? "rtl" : null,
      "font-size": parseFloat(style.fontSize),
      "font-weight": style.fontWeight >= 600 ? "bold" : null,
      "text-decoration": style.textDecorationLine === "line-through" ? "line-through" : null,
      ...paint(style.color),
    }, run.text);
    text.setAttributeNS("http://www.w3.org/XML/1998/namespace", "xml:space", "preserve");
    return style.textDecorationStyle === "wavy" ? [text, wave(run, run.top + ascent + 4, style)] : [text];
  });
}

function wave({left, right}, y, style) {
  const d = `M${left.toFixed(2)} ${y.toFixed(2)}${"q1.5-3 3 0t3 0".repeat(Math.ceil((right - left) / 6))}`;
  return shape("path", {d, fill: "none", ...paint(style.textDecorationColor, "stroke")});
}

// The stretches of a text that lie on one line and run in one direction.
function runsOf(node) {
  const range = new Range(), runs = [];
  const touch = (one, other) => Math.abs(one - other) < 1.5;
  for (const {segment, index} of new Intl.Segmenter().segment(node.data)) {
    range.setStart(node, index);
    range.setEnd(node, index + segment.length);
    const boxes = [...range.getClientRects()], run = runs.at(-1);
    const box = boxes.find(one => one.width) ?? boxes[0]; // at a line's end, a character has a box on both lines
    if (!box) continue;
    const inLine = run && touch(run.top, box.top);
    if (inLine && run.leftwards !== true && touch(run.right, box.left)) {
      Object.assign(run, {text: run.text + segment, right: box.right, leftwards: false});
    } else if (inLine && run.leftwards !== false && touch(run.left, box.right)) {
      Object.assign(run, {text: run.text + segment, left: box.left, leftwards: true});
    } else {
      runs.push({text: segment, top: box.top, left: box.left, right: box.right});
    }
  }
  return runs;
}

function loaded(address) {
  return new Promise((resolve, reject) => {
    const picture = Object.assign(new Image(), {onload: () => resolve(picture), onerror: reject, src: address});
  });
}

// Plotly draws a heatmap as a picture, which other programs blur. This gives its cells back as a path for each colour.
async function cellsOf(image) {
  if (image.href.baseVal.startsWith("data:image/jpeg")) return image; // a photograph has no cells
  const picture = await loaded(image.href.baseVal);
  const {width, height} = picture;
  const canvas = new OffscreenCanvas(width, height).getContext("2d", {willReadFrequently: true});
  canvas.drawImage(picture, 0, 0);
  const pixels = new Uint32Array(canvas.getImageData(0, 0, width, height).data.buffer);
  const row = y => pixels.subarray(y * width, (y + 1) * width);
  const paths = new Map();
  let cells = 0;
  for (const [top, bottom] of stretches(height, (one, other) => row(one).every((pixel, x) => pixel === row(other)[x]))) {
    const colours = row(top);
    for (const [left, right] of stretches(width, (one, other) => colours[one] === colours[other])) {
      if (!(colours[left] >>> 24)) continue;
      if (++cells > MOST_CELLS) return image;
      paths.set(colours[left], `${paths.get(colours[left]) ?? ""}M${left} ${top}H${right}V${bottom}H${left}z`);
    }
  }
  const place = name => Number(image.getAttribute(name));
  const transform = `matrix(${place("width") / width} 0 0 ${place("height") / height} ${place("x")} ${place("y")})`;
  const group = shape("g", {transform, opacity: image.style.opacity || null, "shape-rendering": "crispEdges"});
  for (const [pixel, d] of paths) {
    const [red, green, blue, alpha] = new Uint8Array(Uint32Array.of(pixel).buffer);
    group.append(shape("path", {d, ...paint(`${red} ${green} ${blue} ${(alpha / 255).toFixed(3)}`)}));
  }
  return group;
}

function* stretches(length, alike) {
  for (let start = 0, end = 1; end <= length; end++) {
    if (end === length || !alike(start, end)) {
      yield [start, end];
      start = end;
    }
  }
}

function base64Of(svg) {
  return btoa(Array.from(new TextEncoder().encode(svg), byte => String.fromCharCode(byte)).join(""));
}

async function pngOf(svg) {
  const picture = await loaded(`data:image/svg+xml;base64,${base64Of(svg)}`);
  const scale = Math.min(PNG_SCALE, PNG_LONGEST_SIDE / picture.height);
  const canvas = Object.assign(document.createElement("canvas"), {width: picture.width * scale, height: picture.height * scale});
  canvas.getContext("2d").drawImage(picture, 0, 0, canvas.width, canvas.height);
  return canvas.toDataURL().split(",")[1];
}
