// The list of groups, and one group.
import { count, duration, rate, unknown, visible } from './format.js';
import { badge, columns, empty, figures, filterBox, heading, link, named, names, notice, omitted, quiet, section, table } from './parts.js';
import { plot } from './plot.js';

// outlook says whether a group is keeping up, by its rates over the last minute.
function outlook(g) {
  if (!g.described || g.lag === null) return badge('warn', 'unknown');
  if (g.overtakenSeconds === 0) return badge('bad', 'losing records to retention');
  if (g.lag === '0') return badge('good', 'caught up');
  if (g.overtakenSeconds !== null && g.overtakenSeconds < 3600) return badge('bad', `loses records in ${duration(g.overtakenSeconds * 1000)}`);
  if (g.processed === 0) return badge(g.members ? 'warn' : 'quiet', g.members ? 'stalled' : 'not reading');
  // Commits come at intervals, so a group that keeps up is always a little behind.
  if (Number(g.lag) <= g.processed * 5) return badge('good', 'keeping up');
  return g.catchUpSeconds === null ? badge('warn', 'falling behind') : badge('good', `catches up in ${duration(g.catchUpSeconds * 1000)}`);
}

const ifKnown = (g, text) => (g.lag === null ? unknown : text);

export const groups = {
  tab: 'groups',
  request: ({ filter }) => ['groups', { filter }],
  draw: (data, { nowMs }, { filter }) => [
    heading('Groups', filterBox('Filter groups')),
    data.problem !== '' && notice('warn', `The list may be incomplete: ${visible(data.problem)}`),
    !data.groups && (filter ? empty('No group has that in its name.') : empty('There are no groups yet. Read as one:', 'client consume greetings --group readers')),
    data.groups && [
      columns(plot({ title: 'Lag', unit: 'records, groups furthest behind', lines: data.lagPlot, nowMs, label: (name) => named('group', name) })),
      table([
        ['Group', (g) => [named('group', g.name), g.pipeline && quiet(' pipeline')]],
        ['State', outlook],
        ['Topics', (g) => names('topic', g.topics)],
        ['Members', (g) => (g.described && !g.pipeline ? count(g.members) : unknown), 'number'],
        ['Appended/s', (g) => ifKnown(g, rate(g.ingest)), 'number'],
        ['Processed/s', (g) => ifKnown(g, rate(g.processed)), 'number'],
        ['Lag', (g) => count(g.lag), 'number'],
      ], data.groups),
    ],
    omitted(data.omitted, 'group'),
  ],
};

function committed({ topic, partition, committed: offset, start }) {
  if (offset === null) return unknown;
  const lost = start === null ? 0n : BigInt(start) - BigInt(offset);
  return [lost > 0n && [badge('bad', `${count(lost)} lost`), ' '], link('records', { topic, partition, offset }, count(offset))];
}

const positions = (rows) => table([
  ['Topic', (p) => named('topic', p.topic)],
  ['Partition', (p) => p.partition],
  ['Member', (p) => visible(p.owner) || unknown, 'mono'],
  ['Committed', committed, 'number'],
  ['End', (p) => count(p.end), 'number'],
  ['Lag', (p) => (p.lag === null ? badge('bad', 'no leader') : count(p.lag)), 'number'],
], rows);

const roster = (g) => table([
  ['Member', (m) => visible(m.id), 'mono'],
  ['Client', (m) => visible(m.client) || unknown],
  ['Static id', (m) => visible(m.staticId) || unknown],
  ['Topics', (m) => names('topic', m.topics)],
  ['Partitions', (m) => count((g.rows ?? []).filter((p) => p.owner === m.id).length), 'number'],
], g.roster, 'members');

export const group = {
  tab: 'groups',
  request: ({ name }) => ['group', { name }],
  draw: (g, { nowMs }) => [
    heading(visible(g.name), outlook(g),
      g.pipeline && quiet('follows pipeline ', named('pipeline', g.name)),
      g.protectedBy && quiet('protected by ', names('topic', g.protectedBy))),
    figures(
      ['Lag', count(g.lag), 'records'],
      ['Appended', ifKnown(g, rate(g.ingest)), 'records/s'],
      ['Processed', ifKnown(g, rate(g.processed)), 'records/s'],
      ['Members', count(g.members)],
      ['Coordinator', g.coordinator ? `broker ${g.coordinator}` : unknown]),
    columns(
      plot({ title: 'Lag', unit: 'records', lines: g.lagPlot, nowMs }),
      plot({ title: 'Pace', unit: 'records/s, over the minute before', lines: g.ratePlot, nowMs })),
    section('Partitions', g.rows ? positions(g.rows) : empty('The group has no offsets yet.')),
    section('Members', g.roster ? roster(g) : empty(g.pipeline ? 'A pipeline commits without joining its group.' : 'No member is connected.')),
  ],
};
