// Time and traffic against budget.

// `series` are triples of a title, a colour and a key of the curve's points.
function showCurve(canvas, title, unitOf, series) {
  const [left, right, top, bottom] = [44, 24, 34, 214];
  const points = plan.curve;
  const [least, most] = [points[0], points.at(-1)].map((point) => point.budget_bytes);
  const plotWidth = () => canvas.clientWidth - left - right;
  const xOf = (budget) => left + plotWidth() * (most > least ? Math.log(budget / least) / Math.log(most / least) : 0.5);
  const highest = 1.08 * Math.max(...series.flatMap(([, , key]) => points.map((point) => point[key]))) || 1;
  const yOf = (value) => bottom - ((bottom - top) * value) / highest;

  function drawAxes(pen) {
    const [scale, unit] = unitOf(highest);
    label(pen, `${title} a ${step} (${unit})`, left, 12, "left", INK, 600);
    for (const number of roundNumbers(0, highest / scale, 7)) {
      box(pen, RULE, left, Math.round(yOf(number * scale)), plotWidth(), 1);
      label(pen, figures(number), left - 8, yOf(number * scale), "right");
    }
    // Each budget is named unless its name would touch one that matters more.
    const named = [];
    for (const point of [points.find((point) => point.chosen), points[0], points.at(-1), ...points]) {
      const x = Math.round(xOf(point.budget_bytes));
      const mib = point.budget_bytes / 2 ** 20;
      const name = String(mib < 1000 ? Math.ceil(10 * mib) / 10 : Math.ceil(mib));
      const reach = pen.measureText(name).width / 2 + 6;
      if (named.some((other) => Math.abs(other.x - x) < other.reach + reach)) continue;
      named.push({ x, reach });
      box(pen, MUTED, x, bottom, 1, 5);
      label(pen, name, x, bottom + 16, "center");
    }
    label(pen, "Budget (MiB, logarithmic)", left + plotWidth() / 2, bottom + 35, "center");
  }

  keepDrawn(canvas, () => {
    const pen = prepare(canvas, bottom + 44);
    drawAxes(pen);
    const chosen = Math.round(xOf(points.find((point) => point.chosen).budget_bytes));
    for (let y = top; y < bottom; y += 7) box(pen, MUTED, chosen, y, 1, 4);
    series.forEach(([name, colour, key], index) => {
      label(pen, name, left + plotWidth() - 58 * (series.length - 1 - index), 12, "right", colour, 600);
      Object.assign(pen, { strokeStyle: colour, lineWidth: 2 });
      pen.beginPath();
      points.forEach((point) => pen.lineTo(xOf(point.budget_bytes), yOf(point[key])));
      pen.stroke();
      for (const point of points) {
        pen.beginPath();
        pen.arc(xOf(point.budget_bytes), yOf(point[key]), point.chosen ? 5.5 : 3, 0, 2 * Math.PI);
        pen.fill();
      }
    });
  });

  explain(canvas, (x) => {
    const distance = (point) => Math.abs(xOf(point.budget_bytes) - x);
    const point = points.reduce((a, b) => (distance(b) < distance(a) ? b : a));
    const traffic = `Reads ${size(point.read_bytes)} and writes ${size(point.written_bytes)}`;
    return [`In ${size(point.budget_bytes)}`, `${duration(point.seconds)} a ${step}`, traffic];
  });
}

showCurve(byId("time-curve"), "Time", timeUnit, [["", COLOURS.forward, "seconds"]]);
showCurve(byId("disk-curve"), "Traffic", sizeUnit, [
  ["Read", COLOURS.read, "read_bytes"],
  ["Written", COLOURS.write, "written_bytes"],
]);
