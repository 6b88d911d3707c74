// Draws topics and pipelines as a graph that flows from left to right.
import { h, svg } from './dom.js';
import { visible } from './format.js';
import { href } from './location.js';

const box = { width: 164, height: 44 };
const gap = { x: 56, y: 18 };
const margin = 2;
const maxLabel = 19;

function graphOf(pipelines) {
  const nodes = new Map();
  const node = (kind, name) => {
    const id = `${kind} ${name}`;
    if (!nodes.has(id)) nodes.set(id, { kind, name, inputs: [] });
    return nodes.get(id);
  };
  for (const p of pipelines) {
    const self = Object.assign(node('pipeline', p.name), { state: p.state });
    for (const topic of p.reads ?? []) self.inputs.push(node('topic', topic));
    for (const topic of p.writes ?? []) node('topic', topic).inputs.push(self);
  }
  return [...nodes.values()];
}

// depthOf is the longest path to a node. An edge that closes a cycle does not count.
function depthOf(node) {
  if (node.depth === undefined) {
    node.depth = -1;
    node.depth = Math.max(-1, ...node.inputs.map(depthOf)) + 1;
  }
  return node.depth;
}

// arrange puts each node as near as it can to the row of its inputs.
function arrange(nodes) {
  const layers = [];
  for (const node of nodes) (layers[depthOf(node)] ??= []).push(node);
  layers.forEach((layer, depth) => {
    for (const node of layer) {
      const rows = node.inputs.filter((input) => input.depth < depth).map((input) => input.row);
      node.wish = rows.length ? Math.min(...rows) : 0;
    }
    let row = -1;
    for (const node of layer.sort((a, b) => a.wish - b.wish)) {
      row = Math.max(row + 1, node.wish);
      Object.assign(node, { row, x: margin + depth * (box.width + gap.x), y: margin + row * (box.height + gap.y) });
    }
  });
}

// An edge that does not lead to the next layer runs between two rows, so that it passes behind no node.
function edge(from, to) {
  const [x1, y1, x2, y2] = [from.x + box.width, from.y + box.height / 2, to.x - 2, to.y + box.height / 2];
  const lane = Math.max(from.y, to.y) + box.height + gap.y / 2;
  const bend = gap.x / 2;
  const path = to.depth === from.depth + 1
    ? `C${x1 + bend} ${y1} ${x1 + bend / 2} ${y2} ${x2 - 8} ${y2}`
    : `h${bend / 2}V${lane}H${x2 - bend * 0.7}V${y2}`;
  return svg('path', { class: 'edge', d: `M${x1} ${y1}${path}H${x2}m-6 -4l6 4l-6 4` });
}

function drawNode({ kind, name, state, x, y }, chosen) {
  const shown = [...visible(name)];
  const current = kind === 'pipeline' && name === chosen;
  return svg('a', { href: href(kind, { name }), class: `node ${kind}`, 'aria-current': current && 'true' },
    svg('title', null, `${kind} ${visible(name)}`),
    svg('rect', { x, y, ...box, rx: kind === 'pipeline' ? box.height / 2 : 4 }),
    svg('text', { x: x + box.width / 2, y: y + 19 }, shown.length > maxLabel ? `${shown.slice(0, maxLabel - 1).join('')}…` : shown.join('')),
    svg('text', { x: x + box.width / 2, y: y + 34, class: 'kind' }, state ? `${kind}, ${state}` : kind));
}

// lineage takes pipelines with a name, a state, reads and writes.
export function lineage(pipelines, chosen) {
  const nodes = graphOf(pipelines);
  arrange(nodes);
  // A cycle's way back passes left of the first layer.
  const left = -gap.x / 2;
  const width = Math.max(...nodes.map((node) => node.x)) + box.width - 2 * left;
  const height = Math.max(...nodes.map((node) => node.y)) + box.height + gap.y;
  return h('div', { class: 'scroll lineage' }, svg('svg', { width, height, viewBox: `${left} 0 ${width} ${height}`, role: 'group', 'aria-label': 'Lineage' },
    nodes.map((node) => node.inputs.map((input) => edge(input, node))),
    nodes.map((node) => drawNode(node, chosen))));
}
