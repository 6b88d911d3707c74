// The pieces that pages are made of.
import { h } from './dom.js';
import { count, plural, unknown, visible } from './format.js';
import { changed, here, href } from './location.js';

const pageRows = 200;

export const link = (page, params, ...children) => h('a', { href: href(page, params) }, children);

// named links to a topic, a group or a pipeline.
export const named = (page, name) => link(page, { name }, visible(name));

export const joined = (items) => (items?.length ? items.map((item, i) => [i > 0 && ', ', item]) : unknown);

// fold hides the rest of something long behind a control that says what is hidden.
export const fold = (first, rest, label) =>
  h('span', { class: 'fold' }, first, h('span', { class: 'rest' }, rest), h('details', null, h('summary', null, h('span', null, label))));

const unfolded = 3;

export function names(page, list) {
  const all = joined(list?.map((name) => named(page, name)));
  return list?.length > unfolded ? fold(all.slice(0, unfolded), all.slice(unfolded), `and ${count(list.length - unfolded)} more`) : all;
}

// notices has a line for each text.
export function notices(tone, texts) {
  const lines = texts?.map((text) => h('div', null, visible(text)));
  return lines && notice(tone, lines.length > unfolded ? fold(lines.slice(0, unfolded), lines.slice(unfolded), `and ${count(lines.length - unfolded)} more`) : lines);
}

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

// filterBox sets a parameter as it is typed, without an entry in the history for each letter.
export function filterBox(label, parameter = 'filter') {
  const input = (_, box) => location.replace(changed({ [parameter]: box.value, from: undefined }));
  return h('input', { type: 'search', class: 'filter', name: parameter, placeholder: label, 'aria-label': label, value: here().params[parameter], on: { input } });
}

// byFigure orders rows by a count, greatest first. An unknown one may be any, so it leads.
export const byFigure = (figure) => (a, b) => Number(figure(b) ?? Number.MAX_VALUE) - Number(figure(a) ?? Number.MAX_VALUE);

// table takes [title, cell, class, order] for each column. An order is the column's name in the address, or
// [name, compare] where the server does not sort. The tables of one page are told apart in the address by their prefixes.
export function table(specs, all, { prefix = '', sort = 'name' } = {}) {
  const { params } = here();
  const [fromKey, sortKey] = [`${prefix}from`, `${prefix}sort`];
  const orders = specs.map(([, , , order]) => [order].flat());
  const sorted = params[sortKey] ?? sort;
  const compare = orders.find(([name]) => name === sorted)?.[1];
  const rows = compare ? all.toSorted(compare) : all;
  // A list that has shrunk shows its last page, not its first.
  const lastPage = Math.floor(Math.max(rows.length - 1, 0) / pageRows) * pageRows;
  const from = Math.min(Math.max(Number.parseInt(params[fromKey], 10) || 0, 0), lastPage);
  const to = Math.min(from + pageRows, rows.length);
  const header = ([title, , kind], i) => {
    const [name] = orders[i];
    return h('th', { scope: 'col', class: kind, 'aria-sort': name === sorted && (name === 'name' ? 'ascending' : 'descending') },
      name ? h('a', { href: changed({ [sortKey]: name, [fromKey]: undefined }) }, title) : title);
  };
  // On a narrow window a row is a card, in which each cell has its label.
  const labels = specs.map(([title]) => [title].flat()[0]);
  return h('div', { class: 'paged' },
    h('div', { class: 'scroll' }, h('table', null,
      h('thead', null, h('tr', null, specs.map(header))),
      h('tbody', null, rows.slice(from, to).map((row) =>
        h('tr', null, specs.map(([, cell, kind], i) => h('td', { class: kind, 'data-label': labels[i] }, cell(row)))))))),
    to - from < rows.length && h('p', { class: 'pager' },
      quiet(`Rows ${count(from + 1)} to ${count(to)} of ${count(rows.length)}`),
      button('Previous', from > 0 && changed({ [fromKey]: Math.max(from - pageRows, 0) })),
      button('Next', to < rows.length && changed({ [fromKey]: to }))));
}

// button is disabled without an address.
export const button = (text, address) => h('a', { class: 'button', href: address, 'aria-disabled': !address && 'true' }, text);

export function healthBadge({ leaderless, degraded }) {
  if (leaderless) return badge('bad', `${count(leaderless)} without a leader`);
  return degraded ? badge('warn', `${count(degraded)} under-replicated`) : badge('good', 'in sync');
}

export const noTopics = (filter) =>
  (filter ? empty('No topic has that in its name.') : empty('There are no topics yet. Create one:', 'client topic create greetings'));
