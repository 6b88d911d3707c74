// The record browser: a page of one partition, and one record.
import { h } from './dom.js';
import { bytes, count, parseTime, plural, time, visible } from './format.js';
import { go, href } from './location.js';
import { badge, button, empty, figures, filterBox, heading, link, noTopics, notice, omitted, quiet, section, table } from './parts.js';

// shown tells null, empty, binary and cut-off data apart from text that only looks like them.
function shown(excerpt) {
  if (excerpt === null) return h('i', null, 'null');
  if (excerpt.bytes === 0) return h('i', null, 'empty');
  return [
    excerpt.binary && [badge('quiet', 'not UTF-8'), ' '],
    h('span', { class: 'data' }, excerpt.binary ? excerpt.text.replace(/..(?!$)/g, '$& ') : visible(excerpt.text)),
    excerpt.shown < excerpt.bytes && h('i', null, ` … first ${bytes(excerpt.shown)} of ${bytes(excerpt.bytes)}`),
  ];
}

function seek(event, form, topic, nowMs) {
  event.preventDefault();
  const { partition, by, at } = form.elements;
  const text = at.value.trim();
  const target = by.value === 'offset' ? /^\d{1,19}$/.exec(text.replaceAll(',', ''))?.[0] : parseTime(text, nowMs);
  if (text && !target) {
    at.setCustomValidity(by.value === 'offset' ? 'Give an offset: a whole number from 0.' : 'Give a time such as 2026-03-01 14:30 (UTC), -15m, or @ and milliseconds.');
    at.reportValidity();
    return;
  }
  const where = by.value === 'offset' ? { offset: target } : { time: target, clock: by.value };
  go(href('records', { topic, partition: partition.value, ...(text && where) }));
}

function seekForm(params, nowMs, partitions) {
  const { topic, partition = 0, offset, time: ms, clock = 'append' } = params;
  const by = offset === undefined ? clock : 'offset';
  const option = (value, text) => h('option', { value, selected: value === by }, text);
  const clear = (_, form) => form.elements.at.setCustomValidity('');
  return h('form', { class: 'seek', on: { submit: (event, form) => seek(event, form, topic, nowMs), input: clear } },
    h('label', null, partitions ? `Partition (0 to ${partitions - 1})` : 'Partition',
      h('input', { name: 'partition', type: 'number', min: 0, max: partitions && partitions - 1, required: true, value: partition })),
    h('label', null, 'Seek by', h('select', { name: 'by' }, option('append', 'append time'), option('event', 'event time'), option('offset', 'offset'))),
    h('label', { class: 'wide' }, 'To',
      h('input', { name: 'at', autocomplete: 'off', spellcheck: 'false', value: offset ?? (ms && time(ms)), placeholder: '2026-03-01 14:30 (UTC), -15m, or an offset' })),
    h('button', { class: 'button primary' }, 'Seek'));
}

const frame = (params, cluster, partitions) => [
  heading(['Records of ', link('topic', { name: params.topic }, visible(params.topic ?? ''))]),
  seekForm(params, cluster?.nowMs ?? Date.now(), partitions),
];

function remarks(page, { offset }) {
  const asked = /^\d+$/.test(offset) ? BigInt(offset) : BigInt(page.from);
  return [
    asked < BigInt(page.start) && notice('warn', `Offset ${count(asked)} is gone. The partition now starts at ${count(page.start)}.`),
    asked > BigInt(page.end) && notice('warn', `Offset ${count(asked)} is past the end, which is ${count(page.end)}.`),
    page.stable !== page.end && BigInt(page.next) >= BigInt(page.stable)
      && notice('quiet', `A transaction is open at offset ${count(page.stable)}. Records from there on appear once it ends.`),
  ];
}

function nothing(page, { topic, time: ms }) {
  if (page.end === '0') return empty('Nothing has been written to this partition. Write to the topic:', `echo hello | client produce ${topic}`);
  if (page.start === page.end) return empty('Every record of this partition has been removed.');
  if (ms !== undefined && page.from === page.end) return empty(`No record is at or after ${time(ms)} UTC.`);
  return empty('There are no committed records here.');
}

const headerList = (r) => [
  r.headers?.map(({ name, value }) => h('div', null, shown(name), quiet(': '), shown(value))),
  r.headerCount > r.headers?.length && h('i', null, `and ${count(r.headerCount - r.headers.length)} more`),
];

function browse(page, cluster, params) {
  const { topic, partition = 0 } = params;
  const at = (offset) => href('records', { topic, partition, offset });
  const older = page.from !== page.start;
  return [
    frame(params, cluster, page.partitions),
    h('p', { class: 'pager' },
      quiet(`Partition ${partition} starts at offset ${count(page.start)} and ends at ${count(page.end)}.`),
      button('Oldest', older && at(page.start)), button('Older', older && at(page.older)),
      button('Newer', BigInt(page.next) < BigInt(page.stable) && at(page.next)),
      h('button', { class: 'button', on: { click: () => go(at(undefined)) } }, 'Latest')),
    remarks(page, params),
    page.records ? table([
      ['Offset', (r) => link('record', { topic, partition, offset: r.offset }, count(r.offset)), 'number narrow'],
      ['Appended (UTC)', (r) => time(r.appendTimeMs), 'narrow'],
      ['Event time (UTC)', (r) => time(r.eventTimeMs), 'narrow'],
      ['Key', (r) => shown(r.key), 'mono short'],
      ['Value', (r) => shown(r.value), 'mono value'],
      ...(page.records.some((r) => r.headers) ? [['Headers', headerList, 'mono short']] : []),
    ], page.records) : nothing(page, params),
  ];
}

const chooser = (data, { filter }) => [
  heading('Records', filterBox('Filter topics')),
  data.topics ? table([
    ['Choose a topic', (t) => link('records', { topic: t.name }, t.name)],
    ['Partitions', (t) => count(t.partitions), 'number'],
    ['Offsets kept', (t) => count(t.retained), 'number'],
  ], data.topics) : noTopics(filter),
  omitted(data.omitted, 'topic'),
];

export const records = {
  tab: 'records',
  still: true,
  request: ({ topic, partition, offset, time: ms, clock, filter }) =>
    (topic ? ['records', { topic, partition, offset, time: ms, clock }] : ['topics', { filter }]),
  frame: (params, cluster) => params.topic && frame(params, cluster),
  draw: (data, cluster, params) => (params.topic ? browse(data, cluster, params) : chooser(data, params)),
};

export const record = {
  tab: 'records',
  still: true,
  request: ({ topic, partition, offset }) => ['records', { topic, partition, offset, single: 1 }],
  draw(page, _, { topic, partition = 0, offset }) {
    const r = page.records?.[0];
    const back = h('div', { class: 'end' }, button('Show in its partition', href('records', { topic, partition, offset })));
    if (!r || r.offset !== offset) return [heading('Not found', back), empty('There is no committed record at this offset.')];
    return [
      heading(['Record of ', link('topic', { name: topic }, topic)], back),
      figures(
        ['Partition', partition],
        ['Offset', count(r.offset)],
        ['Appended (UTC)', h('span', { class: 'long' }, time(r.appendTimeMs))],
        ['Event time (UTC)', h('span', { class: 'long' }, time(r.eventTimeMs))],
        ['Value', r.value ? bytes(r.value.bytes) : 'null']),
      section('Key', h('pre', null, shown(r.key))),
      section('Value', h('pre', null, shown(r.value))),
      r.headers && section(plural(r.headerCount, 'header'), h('pre', null, headerList(r))),
    ];
  },
};
