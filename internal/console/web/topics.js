// The list of topics, and one topic.
import { h } from './dom.js';
import { bytes, count, duration, rate, time, unknown, visible } from './format.js';
import { href } from './location.js';
import { badge, button, columns, empty, figures, filterBox, heading, healthBadge, link, named, noTopics, omitted, section, table } from './parts.js';
import { chip, key } from './placement.js';
import { plot } from './plot.js';

function retention({ compacted, retentionMs, retentionBytes }) {
  const limits = [compacted && 'compacted', retentionMs >= 0 && duration(retentionMs), retentionBytes >= 0 && bytes(retentionBytes)];
  return limits.filter(Boolean).join(', ') || 'forever';
}

export const topics = {
  tab: 'topics',
  request: ({ filter }) => ['topics', { filter }],
  draw: (data, _, { filter }) => [
    heading('Topics', filterBox('Filter topics')),
    data.topics ? table([
      ['Topic', (t) => named('topic', t.name)],
      ['State', healthBadge],
      ['Retention', retention],
      ['Partitions', (t) => count(t.partitions), 'number'],
      ['Replicas', (t) => count(t.replicas), 'number'],
      ['Offsets kept', (t) => count(t.retained), 'number'],
      ['Records/s', (t) => rate(t.appended), 'number'],
    ], data.topics) : noTopics(filter),
    omitted(data.omitted, 'topic'),
  ],
};

const partitions = (t) => table([
  ['Partition', (_, partition) => link('records', { topic: t.name, partition }, partition)],
  ['Leader', (p) => (p.leader ? `broker ${p.leader}` : badge('bad', 'none'))],
  ['Replicas', (p, i) => h('div', { class: 'chips' }, p.replicas.map((id) => chip(t.name, i, p, id, id)))],
  ['Epoch', (p) => (p.leader ? count(p.epoch) : unknown), 'number'],
  ['Start', (p) => count(p.start), 'number'],
  ['End', (p) => count(p.end), 'number'],
  ['Records/s', (p) => rate(p.appended), 'number'],
  ['Watermark (UTC)', (p) => time(p.watermarkMs), 'number'],
], t.rows);

const readers = (groups) => table([
  ['Group', (g) => named('group', g.name)],
  ['Members', (g) => count(g.members), 'number'],
  ['Lag here', (g) => count(g.lag), 'number'],
], groups, 'groups');

const settings = (config) => table([['Key', ([name]) => name, 'mono'], ['Value', ([, value]) => visible(value), 'mono']], Object.entries(config), 'keys');

export const topic = {
  tab: 'topics',
  request: ({ name }) => ['topic', { name }],
  draw: (t, { nowMs }) => [
    heading(t.name, healthBadge(t), h('span', { class: 'quiet mono' }, t.id), h('div', { class: 'end' }, button('Browse records', href('records', { topic: t.name })))),
    figures(
      ['Partitions', count(t.partitions)],
      ['Replicas', count(t.replicas), 'of each'],
      ['Retention', retention(t)],
      ['Offsets kept', count(t.retained)],
      ['Throughput', rate(t.appended), 'records/s']),
    columns(plot({ title: 'Throughput', unit: 'records/s', lines: t.appendedPlot, nowMs })),
    section('Partitions', partitions(t), key()),
    columns(
      section('Groups', t.readers ? readers(t.readers) : empty('No group reads this topic.')),
      section('Settings', Object.keys(t.config ?? {}).length ? settings(t.config) : empty('Every setting has its default.'))),
  ],
};
