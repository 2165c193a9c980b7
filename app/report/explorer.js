// Layer and head pickers over `attention`, which explorer.py packs. Labels are only ever drawn or set as text.

const LABEL_ROOM = 120, LINE = 13, LARGEST_CELL = 26;
const [mapsPicker, layerPicker, headPicker, caption, reading, canvas] = document.querySelectorAll("select, p, canvas");
let shown = null;

const bytes = (async () => {
  const packed = Uint8Array.from(atob(attention.weights), letter => letter.charCodeAt(0));
  const stream = new Blob([packed]).stream().pipeThrough(new DecompressionStream("deflate"));
  return new Uint8Array(await new Response(stream).arrayBuffer());
})();

// Offers the distinct values of one field, keeps the choice where it still exists, and returns the heads that match.
function narrow(picker, heads, field, first) {
  const names = [...new Set(heads.map(head => head[field]))];
  const chosen = names.includes(picker.value) ? picker.value : names.at(first);
  picker.replaceChildren(...names.map(name => new Option(name, name, false, name === chosen)));
  return heads.filter(head => head[field] === chosen);
}

async function show() {
  const inMaps = narrow(mapsPicker, attention.heads, "maps", 0);
  const [head] = narrow(headPicker, narrow(layerPicker, inMaps, "layer", -1), "head", 0);
  const axes = attention.axes[head.axes], {rows, columns} = axes;
  const levels = (await bytes).subarray(head.start, head.start + rows.length * columns.length);
  const width = Math.min((document.body.clientWidth - LABEL_ROOM) / columns.length, LARGEST_CELL);
  const height = Math.min(attention.tallest / rows.length, LARGEST_CELL);
  shown = {head, rows, columns, levels, width, height};
  caption.textContent = `${axes.caption} The strongest colour is ${head.largest.toPrecision(3)}.`;
  reading.textContent = "Point at a cell to read it.";
  draw(shown);
}

function draw({rows, columns, levels, width, height}) {
  const size = [LABEL_ROOM + width * columns.length, LABEL_ROOM + height * rows.length + LINE];
  [canvas.width, canvas.height] = size.map(length => length * devicePixelRatio);
  canvas.style.width = `${size[0]}px`;
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.translate(LABEL_ROOM, LABEL_ROOM);

  const cells = new ImageData(columns.length, rows.length);
  levels.forEach((level, cell) => cells.data.set([...attention.colour, 255 * level / attention.levels], 4 * cell));
  const picture = new OffscreenCanvas(cells.width, cells.height);
  picture.getContext("2d").putImageData(cells, 0, 0);
  pen.imageSmoothingEnabled = false;
  pen.drawImage(picture, 0, 0, width * columns.length, height * rows.length);
  pen.strokeStyle = "#d9dce3";
  pen.strokeRect(0, 0, width * columns.length, height * rows.length);

  Object.assign(pen, {font: "12px system-ui, sans-serif", fillStyle: "#1f2430", textBaseline: "middle"});
  const write = (labels, step, x) => labels.forEach((label, place) => {
    const brief = label.length > 18 ? `${label.slice(0, 17)}…` : label;
    if (place % Math.ceil(LINE / step) === 0) pen.fillText(brief, x, (place + 0.5) * step, LABEL_ROOM - 8);
  });
  pen.textAlign = "right";
  write(rows, height, -5);
  pen.rotate(-Math.PI / 2);
  pen.textAlign = "left";
  write(columns, width, 5);
}

canvas.addEventListener("mousemove", ({offsetX, offsetY}) => {
  const {head, rows, columns, levels, width, height} = shown;
  const row = Math.floor((offsetY - LABEL_ROOM) / height), column = Math.floor((offsetX - LABEL_ROOM) / width);
  if (!(row in rows && column in columns)) return;
  const level = levels[row * columns.length + column], step = head.largest / attention.levels;
  const weight = level ? `about ${(level * step).toPrecision(2)}` : `under ${(step / 2).toPrecision(1)}`;
  reading.textContent = `“${rows[row]}” attends to “${columns[column]}”: ${weight}`;
});
document.forms[0].addEventListener("change", show);
addEventListener("resize", show);
show();
