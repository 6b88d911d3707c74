// Draws series over time. Every plot on a page shares one cursor.
import { h, svg } from './dom.js';
import { clock, compact, rate, visible } from './format.js';

const size = 1000; // of the view box, which is stretched to fit
const ticks = [0, 1, 2, 3, 4];
const spansMs = [1, 2, 4, 10].map((minutes) => minutes * 60_000);

let cursorMs = null;

function moveCursor(ms) {
  cursorMs = ms;
  dispatchEvent(new Event('redraw'));
}

// ceiling returns the top of an axis whose quarters are round numbers.
function ceiling(peak) {
  const quarter = Math.max(peak / 4, 1);
  const power = 10 ** Math.floor(Math.log10(quarter));
  return 4 * power * [1, 2, 3, 5, 10].find((step) => step * power >= quarter);
}

const nearest = (points, ms) => points.reduce((best, p) => (Math.abs(p.t - ms) < Math.abs(best.t - ms) ? p : best));

// runs splits points where a value is missing, so that an outage is a gap and not a line.
function runs(points) {
  const all = [[]];
  for (const p of points) {
    if (p.v === null) all.push([]);
    else all.at(-1).push(p);
  }
  return all.filter((run) => run.length);
}

function cursorHandlers(fromMs, toMs) {
  const within = (ms) => moveCursor(Math.min(Math.max(ms, fromMs), toMs));
  return {
    pointermove(event, area) {
      const box = area.getBoundingClientRect();
      within(fromMs + ((event.clientX - box.left) / box.width) * (toMs - fromMs));
    },
    pointerout: () => moveCursor(null),
    focusout: () => cursorMs !== null && moveCursor(null),
    keydown(event) {
      const direction = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
      if (direction && !event.altKey) within((cursorMs ?? toMs) + (direction * (toMs - fromMs)) / 30);
    },
  };
}

// plot ends at nowMs. Its legend has the latest values, or those at the cursor, and label makes its names.
export function plot({ title, unit, lines, nowMs, label = visible, none = 'Nothing to plot yet.' }) {
  const drawn = (lines ?? []).filter((line) => line.points?.length);
  const points = drawn.flatMap((line) => line.points);
  const firstMs = Math.min(nowMs, ...points.map((p) => p.t));
  const toMs = Math.max(nowMs, ...points.map((p) => p.t));
  const spanMs = spansMs.find((span) => span >= toMs - firstMs) ?? spansMs.at(-1);
  const fromMs = toMs - spanMs;
  const top = ceiling(Math.max(0, ...points.map((p) => p.v)));
  const x = (ms) => (((ms - fromMs) / spanMs) * size).toFixed(1);
  const y = (value) => (size - (value / top) * size).toFixed(1);
  const trace = (run) => `M${run.map((p) => `${x(p.t)} ${y(p.v)}`).join('L')}h0`;
  const shade = (run) => `${trace(run)}V${size}H${x(run[0].t)}Z`;
  const reading = (line) => {
    if (cursorMs === null) return line.points.at(-1).v;
    return cursorMs < line.points[0].t ? null : nearest(line.points, cursorMs).v;
  };

  const area = svg('svg', { viewBox: `0 0 ${size} ${size}`, preserveAspectRatio: 'none', 'aria-hidden': 'true' },
    svg('path', { class: 'grid', d: ticks.map((i) => `M0 ${(i * size) / 4}H${size}`).join('') }),
    drawn.map((line, i) => {
      const parts = runs(line.points.filter((p) => p.t >= fromMs));
      return svg('g', { class: `series-${i}` },
        svg('path', { class: 'shade', d: parts.map(shade).join('') }),
        svg('path', { class: 'trace', d: parts.map(trace).join('') }));
    }),
    cursorMs !== null && cursorMs >= fromMs && svg('path', { class: 'cursor', d: `M${x(cursorMs)} 0V${size}` }));

  return h('figure', { class: 'plot' },
    h('figcaption', null, h('h2', null, title), h('span', { class: 'quiet' }, unit, cursorMs !== null && ` at ${clock(Math.round(cursorMs))}`)),
    h('div', { class: 'axes' },
      h('div', { class: 'y', 'aria-hidden': 'true' }, ticks.map((i) => h('span', null, compact((top * (4 - i)) / 4)))),
      h('div', { class: 'area', tabindex: 0, role: 'img', 'aria-label': `${title}. The arrow keys move a cursor.`, on: cursorHandlers(fromMs, toMs) },
        area, !drawn.length && h('p', null, lines?.length ? 'Taking the first samples…' : none)),
      h('div', { class: 'x', 'aria-hidden': 'true' }, ticks.map((i) => h('span', null, clock(fromMs + (spanMs * i) / 4), i === 4 && ' UTC')))),
    h('ul', { class: 'legend' }, drawn.map((line, i) => h('li', { class: `series-${i}` }, label(line.name), h('b', null, rate(reading(line)))))));
}
