// The list of pipelines, and one pipeline.
import { h } from './dom.js';
import { bytes, count, duration, plural, time, unknown, visible } from './format.js';
import { lineage } from './lineage.js';
import { badge, byFigure, columns, empty, figures, heading, joined, named, names, notice, quiet, section, table } from './parts.js';
import { plot } from './plot.js';

const tones = { running: 'good', stopped: 'quiet', unreadable: 'bad', 'not permitted': 'quiet' };

function stateOf(p) {
  if (p.hidden) return 'not permitted';
  if (p.problem) return 'unreadable';
  return p.processes ? 'running' : 'stopped';
}

const stateBadge = (p) => badge(tones[stateOf(p)], stateOf(p));

export function graph(title, all, chosen) {
  const known = (all ?? []).filter((p) => p.reads).map((p) => ({ ...p, state: stateOf(p) }));
  return known.length > 0 && section(title, lineage(known, chosen));
}

export const omittedPipelines = (n) => n > 0 && notice('quiet', `${plural(n, 'more pipeline')} not shown. See them all with: client pipeline list`);

const needsRead = (name) => `To see this pipeline you need read on the topic __pipeline.${name}.`;

export const pipelines = {
  tab: 'pipelines',
  request: () => ['pipelines', {}],
  draw: (data) => [
    heading('Pipelines'),
    !data.pipelines && empty('There are no pipelines. One appears here once it has run. To write one, start from:', 'go doc github.com/millpond-log/millpond/stream'),
    data.pipelines && [
      table([
        ['Pipeline', (p) => named('pipeline', p.name), 'name', 'name'],
        ['State', stateBadge],
        ['Lag', (p) => count(p.lag), 'number', ['lag', byFigure((p) => p.lag)]],
        ['Reads', (p) => names('topic', p.reads), 'name'],
        ['Writes', (p) => names('topic', p.writes), 'name'],
        ['Batch', (p) => (p.reads ? count(p.batch) : unknown), 'number'],
        ['Watermark (UTC)', (p) => time(p.watermarkMs), 'number'],
        ['Late', (p) => (p.reads ? count(p.late) : unknown), 'number'],
      ], data.pipelines),
      graph('Lineage', data.pipelines),
    ],
    omittedPipelines(data.omitted),
  ],
};

// stepsFrom nests the steps that take an input under it. A step comes after its input, so this ends.
function stepsFrom(steps, input) {
  const takers = steps.flatMap((step, i) => (i > input && step.input === input ? [i] : []));
  return takers.length > 0 && h('ul', null, takers.map((i) => h('li', null, h('span', null, visible(steps[i].label)), stepsFrom(steps, i))));
}

const finished = (b, text) => (b.finishedMs === null ? unknown : text);

const batches = (all) => table([
  ['Generation', (b) => b.generation],
  ['Batch', (b) => [count(b.number), b.rerun && quiet(' rerun'), b.finishedMs === null && quiet(' planned')]],
  ['Records', (b) => count(b.records), 'number'],
  ['Late', (b) => finished(b, count(b.late)), 'number'],
  ['Outputs', (b) => finished(b, count(b.outputs)), 'number'],
  ['Watermark (UTC)', (b) => time(b.watermarkMs), 'number'],
  ['Finished (UTC)', (b) => time(b.finishedMs), 'number'],
  ['Took', (b) => finished(b, duration(b.durationMs)), 'number'],
], all.toReversed());

function lateFate({ lateTopic, lateTopicExists }) {
  if (!lateTopic) return 'dropped';
  return ['kept in ', lateTopicExists ? named('topic', lateTopic) : visible(lateTopic)];
}

export const pipeline = {
  tab: 'pipelines',
  request: ({ name }) => ['pipelines', { name }],
  draw({ pipelines: related, detail, omitted }, { nowMs }, { name = '' }) {
    const p = related?.find((other) => other.name === name);
    if (!p && omitted) return [heading('Not shown'), empty(`"${visible(name)}" is not among the pipelines that the console follows. Try:`, 'client pipeline list')];
    if (!p) return [heading('Not found'), empty(`There is no pipeline "${visible(name)}".`)];
    if (p.hidden) return [heading(p.name, stateBadge(p)), empty(needsRead(p.name))];
    const [active, ...standbys] = (p.processes ?? []).map(visible);
    return [
      heading(p.name, stateBadge(p), active && quiet(`in ${active}`, standbys.length > 0 && [', with ', joined(standbys), ' standing by'])),
      p.problem !== '' && notice('bad', visible(p.problem)),
      detail.evicted !== '0' && notice('warn', `The limit on its state has made ${plural(detail.evicted, 'key')} final early. A record that would have revised one is late.`),
      figures(
        ['Checkpoint', `batch ${count(p.batch)}`],
        ['Watermark (UTC)', h('span', { class: 'long' }, time(p.watermarkMs))],
        ['Final up to (UTC)', h('span', { class: 'long' }, time(detail.finalMs)), detail.finalMs === null && 'no window is final'],
        ['Lag', count(p.lag), 'offsets'],
        ['State', bytes(detail.stateBytes), plural(detail.stateEntries, 'key')],
        ['Late', count(p.late), lateFate(detail)],
        ['Skipped', count(detail.skipped)]),
      graph('Lineage', related, p.name),
      columns(
        h('div', { class: 'steps' }, h('h2', null, 'Steps'), stepsFrom(detail.steps ?? [], -1) || quiet('It has not started yet.')),
        plot({ title: 'Lag', unit: 'offsets', lines: detail.lagPlot, nowMs, label: () => named('group', p.name) })),
      section('Recent batches', detail.batches ? batches(detail.batches) : empty('No batch has run yet.')),
    ];
  },
};
