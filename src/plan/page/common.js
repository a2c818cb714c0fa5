// The page's contents, and what its parts share: words, colours, canvases and the tooltip.

const byId = (id) => document.getElementById(id);
const { model, plan, layers, rows, runs, timeline } = JSON.parse(byId("contents").textContent);
const training = plan.tensors.some((tensor) => tensor.trains);
const step = training ? "step" : "batch";

const [INK, MUTED, RULE] = ["#1c2430", "#5b6675", "#e6e9ed"];
const COLOURS = {
  forward: "#2f6fde", backward: "#12957d", recompute: "#e8590c", update: "#8250df",
  wait: "#8a94a3", read: "#1596c0", write: "#c2255c", scratch: "#c3c9d2",
};

// Strings among the children become text nodes, so that names are never parsed.
function element(tag, ...children) {
  const made = document.createElement(tag);
  made.append(...children);
  return made;
}

function swatch(background) {
  const made = element("i");
  made.style.background = background;
  return made;
}

const figures = (number, count = 3) => String(Number(number.toPrecision(count)));
const timeUnit = (seconds) => (seconds >= 1 ? [1, "s"] : seconds >= 1e-3 ? [1e-3, "ms"] : [1e-6, "µs"]);

function sizeUnit(bytes) {
  const power = [3, 2, 1].find((power) => bytes >= 1024 ** power) ?? 0;
  return [1024 ** power, ["B", "KiB", "MiB", "GiB"][power]];
}

// Rounded up, as on the command line, so that a minimum that is shown works.
function size(bytes) {
  const [scale, unit] = sizeUnit(bytes);
  return `${Math.ceil((10 * bytes) / scale) / 10}\u00a0${unit}`;
}

function duration(seconds) {
  const [scale, unit] = timeUnit(seconds);
  return `${figures(seconds / scale)}\u00a0${unit}`;
}

// Hue tells depth in the model, and lightness tells neighbours apart.
const hue = (depth) => 275 - 255 * depth;
const ranks = new Map(rows.map((layer, rank) => [layer, rank]));
function layerColour(layer, pale = false) {
  const rank = ranks.get(layer) ?? 0;
  const lightness = (pale ? 82 : 44) + (pale ? 3 : 8) * (rank % 3);
  return `hsl(${hue(rank / rows.length)} 58% ${lightness}%)`;
}

// At most `count` round numbers from `low` to `high`.
function roundNumbers(low, high, count) {
  const least = (high - low) / Math.max(count - 1, 1);
  const decade = 10 ** Math.floor(Math.log10(least));
  const gap = decade * [1, 2, 5, 10].find((factor) => factor * decade >= least);
  const numbers = [];
  for (let n = Math.ceil(low / gap); n * gap <= high; n++) numbers.push(n * gap);
  return numbers;
}

// Clears a canvas, and returns a context that draws on it in CSS pixels.
function prepare(canvas, height) {
  canvas.style.height = `${height}px`;
  canvas.width = Math.round(canvas.clientWidth * devicePixelRatio);
  canvas.height = Math.round(height * devicePixelRatio);
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.textBaseline = "middle";
  return pen;
}

function label(pen, text, x, y, align, colour = MUTED, weight = 400) {
  Object.assign(pen, { textAlign: align, fillStyle: colour, font: `${weight} 12px system-ui, sans-serif` });
  pen.fillText(text, x, y);
}

function box(pen, fill, x, y, width, height) {
  pen.fillStyle = fill;
  pen.fillRect(x, y, width, height);
}

// Shows the lines that `describe` gives for a point of a canvas, if it gives any.
function explain(canvas, describe) {
  const tip = byId("tip");
  canvas.onpointerleave = () => (tip.hidden = true);
  const show = (event) => {
    const lines = describe(event.offsetX, event.offsetY);
    tip.hidden = !lines;
    if (!lines) return;
    tip.replaceChildren(...lines.map((line) => element("div", line)));
    const { clientWidth, clientHeight } = document.documentElement;
    const x = Math.min(event.clientX + 14, clientWidth - tip.offsetWidth - 4);
    const fitsBelow = event.clientY + 18 + tip.offsetHeight < clientHeight;
    tip.style.translate = `${x}px ${event.clientY + (fitsBelow ? 18 : -10 - tip.offsetHeight)}px`;
  };
  for (const type of ["pointermove", "click"]) canvas.addEventListener(type, show);
}

// Draws now, and again whenever the canvas changes its width.
function keepDrawn(canvas, draw) {
  let width = canvas.clientWidth;
  draw();
  new ResizeObserver(() => {
    if (width !== canvas.clientWidth) requestAnimationFrame(draw);
    width = canvas.clientWidth;
  }).observe(canvas);
}

