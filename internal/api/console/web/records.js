// The record browser: a page of a topic's records, and one record.
import { h } from './dom.js';
import { bytes, count, plural, time, visible } from './format.js';
import { go, href } from './location.js';
import { badge, button, empty, figures, filterBox, fold, heading, link, noTopics, notice, notices, omitted, quiet, section, table } from './parts.js';

// marked highlights where a text has what was searched for.
const marked = (text, sought) =>
  (sought ? text.split(sought).map((part, i) => [i > 0 && h('mark', null, visible(sought)), visible(part)]) : visible(text));

// folded keeps three lines of a text in view, of no more characters than the limit. It never hides what was searched for.
function folded(text, sought, limit) {
  const first = [...text].slice(0, limit).join('').split('\n').slice(0, 3).join('\n');
  const data = (part) => h('span', { class: 'data' }, marked(part, sought));
  const hidesMatch = sought && text.includes(sought) && !first.includes(sought);
  return first === text || hidesMatch ? data(text) : fold(data(first), data(text.slice(first.length)), '… more');
}

// shown tells null, empty, binary and cut-off data apart from text that only looks like them.
function shown(excerpt, sought, limit) {
  if (excerpt === null) return h('i', null, 'null');
  if (excerpt.bytes === 0) return h('i', null, 'empty');
  const text = excerpt.binary ? excerpt.text.replace(/..(?!$)/g, '$& ') : excerpt.text;
  const part = excerpt.skipped ? `${bytes(excerpt.shown)} from byte ${count(excerpt.skipped)}` : `first ${bytes(excerpt.shown)}`;
  return [
    excerpt.binary && [badge('quiet', 'not UTF-8'), ' '],
    limit ? folded(text, !excerpt.binary && sought, limit) : h('span', { class: 'data' }, visible(text)),
    excerpt.shown < excerpt.bytes && h('i', null, ` (${part} of ${bytes(excerpt.bytes)})`),
  ];
}

// The server reads what is typed, with the parser that the CLI has.
function seekForm({ topic, id, partition, at, clock, key, text }, partitions) {
  const submit = (event, form) => {
    event.preventDefault();
    const typed = Object.fromEntries(new FormData(form));
    go(href('records', {
      topic, id, partition: typed.partition.trim(), at: typed.at.trim(), clock: typed.clock, [typed.by]: typed.sought,
    }));
  };
  const input = (name, value, placeholder) => h('input', { name, value, placeholder, autocomplete: 'off', spellcheck: 'false' });
  const select = (name, chosen, options) =>
    h('select', { name }, Object.entries(options).map(([value, label]) => h('option', { value, selected: value === chosen }, label)));
  return h('form', { class: 'seek', on: { submit } },
    h('label', null, 'Partition', input('partition', partition, partitions > 1 ? `all, 0-${partitions - 1}` : 'all')),
    h('label', { class: 'wide' }, 'Go to', input('at', at, 'latest, earliest, 42, -100, -15m, 2026-03-01 14:30')),
    h('label', null, 'Times are', select('clock', clock ?? '', { '': 'append times', event: 'event times' })),
    h('label', null, 'Search by', select('by', key ? 'key' : 'text', { text: 'text', key: 'whole key' })),
    h('label', { class: 'wide' }, 'For', input('sought', key ?? text, 'anything')),
    h('button', { class: 'button primary' }, 'Go'));
}

// A link to a topic that was deleted leads on to the one that has its name only by the reader's choice.
const frame = (params, partitions, error) => [
  heading(['Records of ', link('topic', { name: params.topic }, visible(params.topic))],
    error?.status === 404 && params.id && h('div', { class: 'end' }, button('Browse it as it is now', href('records', { topic: params.topic })))),
  seekForm(params, partitions),
];

const scope = ({ first, last }) => (first === last ? `partition ${first}` : `partitions ${first} to ${last}`);

// extent says how far a page has looked. Only a page that covers its partitions whole may say that nothing more is there.
function extent(page, searching) {
  const found = page.records?.length ?? 0;
  const matches = found === 1 ? '1 match' : `${found || 'No'} matches`;
  const rest = [
    page.before !== '0' && `${count(page.before)} older`, page.after !== '0' && `${count(page.after)} newer`,
    page.hidden !== '0' && `${count(page.hidden)} behind an open transaction`, page.problems && `those of ${plural(page.problems.length, 'unreadable partition')}`,
  ].filter(Boolean).join(', ');
  const stop = page.stopped && ` It stopped at its limit${page.reachedMs ? `, at ${time(page.reachedMs)} UTC` : ''}.`;
  if (!searching) return [`${plural(found, 'record')} of ${scope(page)}.`, stop, rest && ` Other offsets: ${rest}.`];
  if (page.complete) return [h('b', null, matches), ` in the whole of ${scope(page)}.`];
  return [h('b', null, matches), ` in ${plural(page.covered, 'offset')} of ${scope(page)}.`, stop, ` Not searched for this page: ${rest}.`];
}

// otherPartitions offers the next range of a topic that has more partitions than a page can take.
function otherPartitions({ first, last, partitions }, params) {
  const width = last - first + 1;
  if (width === partitions || width === 1) return false;
  const next = `${last + 1}-${Math.min(last + width, partitions - 1)}`;
  return notice('warn', `This is ${count(width)} of the topic's ${count(partitions)} partitions. `,
    last + 1 < partitions && link('records', { ...params, partition: next }, `Go on with ${next}`));
}

function nothing(page, { topic }, searching) {
  if (searching) return empty(page.complete ? `No committed record of ${scope(page)} matches.` : 'Nothing matches in the part that was searched.');
  if (page.stopped) return empty('These offsets hold no committed record. There are more to read.');
  if (page.problems || page.hidden !== '0') return empty('No record that can be read is here.');
  if (page.complete) return empty(`There are no records in ${scope(page)}. Write to the topic:`, `echo hello | client produce ${topic}`);
  if (page.backward) return empty('There are no older records.');
  return empty(page.atMs === null ? 'There are no newer records.' : `No record is at or after ${time(page.atMs)} UTC.`);
}

const headerList = (r, sought) => [
  r.headers?.map(({ name, value }) => h('div', null, shown(name), quiet(': '), shown(value, sought, sought && Infinity))),
  r.headerCount > r.headers?.length && h('i', null, `and ${count(r.headerCount - r.headers.length)} more`),
];

function browse(page, params) {
  const { topic, id, key, text } = params;
  const searching = Boolean(key || text);
  const to = (place) => href('records', { ...params, offset: undefined, before: undefined, ...place });
  const jump = (label, at) => h('button', { class: 'button', on: { click: () => go(to({ at })) } }, label);
  const buttons = () => h('span', { class: 'buttons' },
    jump('Oldest', 'earliest'),
    button(searching ? 'Search older' : 'Older', page.before !== '0' && to({ before: page.older })),
    button(searching ? 'Search newer' : 'Newer', page.after !== '0' && to({ offset: page.newer })),
    jump('Latest'));
  return [
    frame(params, page.partitions),
    h('div', { class: 'paged stack' },
      h('p', { class: 'pager' }, h('span', { class: 'extent' }, extent(page, searching)), buttons()),
      h('div', { class: 'stack', 'data-key': `${page.older} ${page.newer}` },
        otherPartitions(page, { topic, id, at: params.at, clock: params.clock, key, text }),
        notices('bad', page.problems),
        notices('quiet', page.remarks),
        page.records ? table([
          ...(page.first < page.last ? [['Partition', (r) => r.partition, 'number narrow']] : []),
          ['Offset', (r) => link('record', { topic, id, partition: r.partition, offset: r.offset }, count(r.offset)), 'number narrow'],
          ['Appended (UTC)', (r) => time(r.appendTimeMs), 'narrow'],
          ['Event time (UTC)', (r) => time(r.eventTimeMs), 'narrow'],
          ['Key', (r) => shown(r.key, text, 40), 'mono short'],
          ['Value', (r) => shown(r.value, text, 160), 'mono value'],
          ...(page.records.some((r) => r.headers) ? [['Headers', (r) => headerList(r, text), 'mono short']] : []),
        ], page.records) : nothing(page, params, searching)),
      page.records?.length > 10 && h('p', { class: 'pager' }, buttons())),
  ];
}

const chooser = (data, { filter }) => [
  heading('Records', filterBox('Filter topics')),
  data.topics ? table([
    ['Choose a topic', (t) => link('records', { topic: t.name, id: t.id }, t.name), 'name'],
    ['Partitions', (t) => count(t.partitions), 'number'],
    ['Offsets kept', (t) => count(t.retained), 'number'],
  ], data.topics) : noTopics(filter),
  omitted(data.omitted, 'topic'),
];

export const records = {
  tab: 'records',
  still: true,
  request: ({ filter, ...seek }) => (seek.topic ? ['records', seek] : ['topics', { filter }]),
  // "latest" and "-15m" move with time, and a name can pass to another topic.
  pin: (page, params) => (!params.topic ? params : {
    ...params, id: page.topicId, at: page.atMs === null ? params.at : time(page.atMs),
    ...(!params.offset && !params.before && (page.backward ? { before: page.newer } : { offset: page.older })),
  }),
  frame: (params, error) => params.topic && frame(params, null, error),
  draw: (data, _, params) => (params.topic ? browse(data, params) : chooser(data, params)),
};

// absence says why an offset has no record.
function absence(page, offset) {
  if (page.remarks) return visible(page.remarks.join(' '));
  return `Offset ${count(offset)} holds no committed record: it is a transaction's marker, was aborted or compacted away, or is yet to be written.`;
}

export const record = {
  tab: 'records',
  still: true,
  request: ({ topic, id, partition = 0, offset = 0 }) => ['records', { topic, id, partition, offset, single: 1 }],
  pin: (page, params) => ({ ...params, id: page.topicId }),
  frame: (params, error) => params.topic && frame(params, null, error)[0],
  draw(page, _, { topic, id, partition = 0, offset = '0' }) {
    const r = page.records?.[0];
    const back = h('div', { class: 'end' }, button('Show in its partition', href('records', { topic, id, partition, offset })));
    if (!r || BigInt(r.offset) !== BigInt(offset)) return [heading('Not found', back), empty(absence(page, offset))];
    return [
      heading(['Record of ', link('topic', { name: topic }, topic)], back),
      figures(
        ['Partition', partition],
        ['Offset', count(r.offset)],
        ['Appended (UTC)', h('span', { class: 'long' }, time(r.appendTimeMs))],
        ['Event time (UTC)', h('span', { class: 'long' }, time(r.eventTimeMs))],
        ['Value', r.value ? bytes(r.value.bytes) : 'null']),
      section('Key', h('pre', null, shown(r.key))),
      r.headers && section(plural(r.headerCount, 'header'), h('pre', null, headerList(r))),
      section('Value', h('pre', null, shown(r.value))),
    ];
  },
};
