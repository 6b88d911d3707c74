// The list of groups, and one group.
import { count, duration, plural, rate, unknown, visible } from './format.js';
import { badge, byFigure, columns, empty, figures, filterBox, heading, link, named, names, notice, omitted, quiet, section, table } from './parts.js';
import { plot } from './plot.js';

const states = {
  GROUP_STATE_NOT_READING: ['warn', 'not reading'],
  GROUP_STATE_OUT_OF_RANGE: ['bad', 'out of range'],
  GROUP_STATE_CAUGHT_UP: ['good', 'caught up'],
  GROUP_STATE_STALLED: ['bad', 'stalled'],
  GROUP_STATE_KEEPING_UP: ['good', 'keeping up'],
  GROUP_STATE_CATCHING_UP: ['good', 'catching up'],
  GROUP_STATE_BEHIND: ['warn', 'behind'],
};

export const stateBadge = (g) => badge(...(states[g.state] ?? ['warn', 'unknown']));

// outlook adds to a group's state what its rates foretell.
function outlook(g) {
  const overtaken = g.overtakenSeconds ?? Infinity;
  const loss = overtaken === 0 ? 'losing records to retention' : `loses records in ${duration(overtaken * 1000)}`;
  return [
    stateBadge(g),
    g.state === 'GROUP_STATE_CATCHING_UP' && g.catchUpSeconds !== null && quiet(` in ${duration(g.catchUpSeconds * 1000)}`),
    overtaken < 3600 && [' ', badge('bad', loss)],
  ];
}

export const lagPlot = (lines, groups, nowMs) => plot({
  title: 'Lag', unit: ['offsets', lines?.length < groups && `, the ${lines.length} groups furthest behind now`],
  lines, nowMs, label: (name) => named('group', name), none: 'No groups yet.',
});

const ifKnown = (g, text) => (g.lag === null ? unknown : text);

const groupsHeading = () => heading('Groups', filterBox('Filter groups'), filterBox('Minimum lag', 'lag'));

export const groups = {
  tab: 'groups',
  request: ({ filter, lag, sort }) => ['groups', { filter, lag: lag?.replaceAll(',', '').trim(), sort }],
  frame: () => groupsHeading(),
  draw: (data, { nowMs }) => [
    groupsHeading(),
    data.problem !== '' && notice('warn', `The list may be incomplete: ${visible(data.problem)}`),
    !data.groups && (data.total
      ? empty(`The filters leave none of the ${plural(data.total, 'group')}.`)
      : empty('There are no groups yet. Read as one:', 'client consume greetings --group readers')),
    data.groups && [
      table([
        ['Group', (g) => [named('group', g.name), g.pipeline && quiet(' pipeline')], 'name', 'name'],
        ['State', outlook],
        ['Lag', (g) => count(g.lag), 'number', 'lag'],
        ['Members', (g) => (g.described && !g.pipeline ? count(g.members) : unknown), 'number'],
        ['Appended/s', (g) => ifKnown(g, rate(g.ingest)), 'number', 'appended'],
        ['Processed/s', (g) => ifKnown(g, rate(g.processed)), 'number', 'processed'],
        ['Topics', (g) => names('topic', g.topics), 'name'],
      ], data.groups, { sort: 'lag' }),
      omitted(data.omitted, 'group'),
      columns(lagPlot(data.lagPlot, data.groups.length, nowMs)),
    ],
  ],
};

function committed({ topic, topicId: id, partition, committed: offset, start }) {
  if (offset === null) return unknown;
  const lost = start === null ? 0n : BigInt(start) - BigInt(offset);
  return [lost > 0n && [badge('bad', `${plural(lost, 'offset')} lost`), ' '], link('records', { topic, id, partition, offset }, count(offset))];
}

const positions = (rows) => table([
  ['Topic', (p) => named('topic', p.topic), 'name', 'name'],
  ['Partition', (p) => p.partition, 'number'],
  ['Lag', (p) => (p.lag === null ? badge('bad', 'no leader') : count(p.lag)), 'number', ['lag', byFigure((p) => p.lag)]],
  ['Committed', committed, 'number'],
  ['End', (p) => count(p.end), 'number'],
  ['Member', (p) => visible(p.owner) || unknown, 'mono name'],
], rows);

const roster = (g) => table([
  ['Member', (m) => visible(m.id), 'mono name'],
  ['Client', (m) => visible(m.client) || unknown],
  ['Protocol', (m) => m.protocol || unknown],
  ['Static id', (m) => visible(m.staticId) || unknown],
  ['Partitions', (m) => count((g.rows ?? []).filter((p) => p.owner === m.id).length), 'number'],
  ['Topics', (m) => names('topic', m.topics), 'name'],
], g.roster, { prefix: 'members.' });

export const group = {
  tab: 'groups',
  request: ({ name }) => ['group', { name }],
  draw: (g, { nowMs }) => [
    heading(visible(g.name), outlook(g),
      g.pipeline && quiet('follows pipeline ', named('pipeline', g.name)),
      g.protectedBy && quiet('protected by ', names('topic', g.protectedBy))),
    figures(
      ['Lag', count(g.lag), 'offsets'],
      ['Appended', ifKnown(g, rate(g.ingest)), 'offsets/s'],
      ['Processed', ifKnown(g, rate(g.processed)), 'offsets/s'],
      ['Members', count(g.members)],
      ['Coordinator', g.coordinator ? `broker ${g.coordinator}` : unknown]),
    columns(
      plot({ title: 'Lag', unit: 'offsets', lines: g.lagPlot, nowMs }),
      plot({ title: 'Pace', unit: 'offsets/s, over the minute before', lines: g.ratePlot, nowMs })),
    section('Partitions', g.rows ? positions(g.rows) : empty('The group has no offsets yet.')),
    section('Members', g.roster ? roster(g) : empty(g.pipeline ? 'A pipeline commits without joining its group.' : 'No member is connected.')),
  ],
};
