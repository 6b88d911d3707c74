// The list of topics, and one topic.
import { h } from './dom.js';
import { bytes, count, duration, rate, time, unknown, visible } from './format.js';
import { stateBadge } from './groups.js';
import { href } from './location.js';
import { badge, button, byFigure, columns, empty, figures, filterBox, heading, healthBadge, link, named, noTopics, notice, omitted, quiet, section, table } from './parts.js';
import { chip, key } from './placement.js';
import { plot } from './plot.js';

function retention({ compacted, retentionMs, retentionBytes }) {
  const limits = [compacted && 'compacted', retentionMs >= 0 && duration(retentionMs), retentionBytes >= 0 && bytes(retentionBytes)];
  return limits.filter(Boolean).join(', ') || 'forever';
}

export const topics = {
  tab: 'topics',
  request: ({ filter, sort }) => ['topics', { filter, sort }],
  draw: (data, _, { filter }) => [
    heading('Topics', filterBox('Filter topics')),
    data.topics ? table([
      ['Topic', (t) => named('topic', t.name), 'name', 'name'],
      ['State', healthBadge, null, 'state'],
      ['Retention', (t) => [retention(t), t.paused && [' ', badge('warn', 'paused')]]],
      ['Partitions', (t) => count(t.partitions), 'number'],
      ['Replicas', (t) => count(t.replicas), 'number'],
      ['Offsets kept', (t) => count(t.retained), 'number', 'retained'],
      ['Offsets/s', (t) => rate(t.appended), 'number', 'appended'],
    ], data.topics) : noTopics(filter),
    omitted(data.omitted, 'topic'),
  ],
};

const size = (n) => (n === null ? unknown : bytes(n));

const partitions = (t) => table([
  ['Partition', ({ partition }) => link('records', { topic: t.name, id: t.id, partition }, partition), null, 'name'],
  ['Leader', (p) => (p.leader ? `broker ${p.leader}` : badge('bad', 'none'))],
  ['Replicas', (p) => h('div', { class: 'chips' }, p.replicas.map((id) => chip(t.name, p.partition, p, id, id)))],
  ['Epoch', (p) => (p.leader ? count(p.epoch) : unknown), 'number'],
  ['Start', (p) => count(p.start), 'number'],
  ['End', (p) => [count(p.end), p.stable !== p.end && h('div', { class: 'quiet' }, `transaction open at ${count(p.stable)}`)], 'number'],
  ['Size', (p) => size(p.bytes), 'number', ['size', byFigure((p) => p.bytes)]],
  ...(t.tiered ? [['Local', (p) => size(p.localBytes), 'number'], ['Remote', (p) => size(p.remoteBytes), 'number']] : []),
  ['Offsets/s', (p) => rate(p.appended), 'number'],
  ['Watermark (UTC)', (p) => time(p.watermarkMs), 'number'],
], t.rows);

const readers = (groups) => table([
  ['Group', (g) => named('group', g.name), 'name', 'name'],
  ['State', stateBadge],
  ['Lag here', (g) => count(g.lag), 'number', ['lag', byFigure((g) => g.lag)]],
], groups, { prefix: 'groups.', sort: 'lag' });

// readable gives a setting in its unit. The exact value is in the title.
function readable({ key: name, value }) {
  if (value === '-1' || value === '9223372036854775807') return 'no limit';
  if (name.endsWith('.ms')) return duration(value);
  return name.endsWith('.bytes') ? bytes(value) : visible(value) || 'none';
}

// Without "delete" in its policy, a topic's retention settings remove nothing.
const idle = (t, { key: name, value }) => value !== '-1' && { 'retention.ms': t.retentionMs, 'retention.bytes': t.retentionBytes }[name] === '-1';

const settings = (t) => h('dl', { class: 'settings' }, t.settings.toSorted((a, b) => a.default - b.default).map((s) =>
  h('div', { class: !s.default && 'set', title: `${s.key}=${visible(s.value)}` },
    h('dt', null, s.key), h('dd', null, readable(s), !s.default && [' ', badge('quiet', idle(t, s) ? 'set, not in effect' : 'set')]))));

const hold = (held) => notice('warn', h('b', null, `Hold "${visible(held.name)}"`),
  ` keeps every record until ${held.untilMs ? `${time(held.untilMs)} UTC` : 'it is released'}. `,
  quiet(`Placed by ${visible(held.placedBy)} at ${time(held.placedMs)} UTC.`));

export const topic = {
  tab: 'topics',
  request: ({ name }) => ['topic', { name }],
  draw: (t, { nowMs }) => [
    heading(t.name, healthBadge(t), h('span', { class: 'quiet mono' }, t.id),
      h('div', { class: 'end' }, button('Browse records', href('records', { topic: t.name, id: t.id })))),
    t.holds?.map(hold),
    t.paused && notice('warn', h('b', null, 'Retention and compaction are paused,'), ' as after a restore, so the topic only grows. To resume them: ',
      h('code', null, `client topic alter ${t.name} -c cleanup.paused=false`)),
    figures(
      ['Partitions', count(t.partitions)],
      ['Replicas', count(t.replicas), 'of each'],
      ['Size', size(t.bytes), t.tiered ? `${size(t.localBytes)} local, ${size(t.remoteBytes)} remote` : 'in one replica'],
      ['Retention', retention(t), (t.holds && 'held') || (t.paused && 'paused')],
      ['Offsets kept', count(t.retained)],
      ['Throughput', rate(t.appended), 'offsets/s']),
    section('Settings', settings(t)),
    columns(
      plot({ title: 'Throughput', unit: 'offsets/s', lines: t.appendedPlot, nowMs, label: () => 'appended' }),
      section('Groups', t.readers ? readers(t.readers) : empty('No group reads this topic.'))),
    section('Partitions', partitions(t), key()),
  ],
};
