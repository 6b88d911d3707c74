// The pieces that pages are made of.
import { h } from './dom.js';
import { count, plural, unknown, visible } from './format.js';
import { changed, here, href } from './location.js';

const pageRows = 200;

export const link = (page, params, ...children) => h('a', { href: href(page, params) }, children);

// named links to a topic, a group or a pipeline.
export const named = (page, name) => link(page, { name }, visible(name));

export const joined = (items) => (items?.length ? items.map((item, i) => [i > 0 && ', ', item]) : unknown);

export const names = (page, list) => joined(list?.map((name) => named(page, name)));

// A tone is "good", "warn", "bad" or "quiet". The words always say the same as the colour.
export const badge = (tone, text) => h('span', { class: `badge ${tone}` }, text);

export const notice = (tone, ...children) => h('div', { class: `notice ${tone}` }, children);

export const quiet = (...children) => h('span', { class: 'quiet' }, children);

export const empty = (text, command) => h('div', { class: 'empty' }, h('p', null, text), command && h('code', null, command));

export const heading = (title, ...beside) => h('div', { class: 'heading' }, h('h1', { tabindex: -1 }, title), beside);

export const section = (title, ...children) => h('section', null, h('h2', null, title), children);

export const columns = (...children) => h('div', { class: 'columns' }, children);

// figures takes [label, value, note] for each.
export const figures = (...all) =>
  h('dl', { class: 'figures' }, all.map(([label, value, note]) =>
    h('div', null, h('dt', null, label), h('dd', null, value, note && h('small', null, note)))));

export const omitted = (n, noun) => n > 0 && notice('quiet', `${plural(n, `more ${noun}`)} not shown. Filter by name to reach the rest.`);

export function filterBox(label) {
  const input = (_, box) => location.replace(changed({ filter: box.value, from: undefined }));
  return h('input', { type: 'search', class: 'filter', placeholder: label, 'aria-label': label, value: here().params.filter, on: { input } });
}

// table takes [title, cell, class] for each column. A long one is paged by the parameter that is named.
export function table(specs, rows, parameter = 'from') {
  const asked = Number.parseInt(here().params[parameter], 10);
  const from = asked > 0 && asked < rows.length ? asked : 0;
  const to = Math.min(from + pageRows, rows.length);
  return [
    h('div', { class: 'scroll' }, h('table', null,
      h('thead', null, h('tr', null, specs.map(([title, , kind]) => h('th', { scope: 'col', class: kind }, title)))),
      h('tbody', null, rows.slice(from, to).map((row, i) =>
        h('tr', null, specs.map(([, cell, kind]) => h('td', { class: kind }, cell(row, from + i)))))))),
    to - from < rows.length && h('p', { class: 'pager' },
      quiet(`Rows ${count(from + 1)} to ${count(to)} of ${count(rows.length)}`),
      button('Previous', from > 0 && changed({ [parameter]: Math.max(from - pageRows, 0) })),
      button('Next', to < rows.length && changed({ [parameter]: to }))),
  ];
}

// button is disabled without an address.
export const button = (text, address) => h('a', { class: 'button', href: address, 'aria-disabled': !address && 'true' }, text);

export function healthBadge({ leaderless, degraded }) {
  if (leaderless) return badge('bad', `${count(leaderless)} without a leader`);
  return degraded ? badge('warn', `${count(degraded)} under-replicated`) : badge('good', 'in sync');
}

export const noTopics = (filter) =>
  (filter ? empty('No topic has that in its name.') : empty('There are no topics yet. Create one:', 'client topic create greetings'));
