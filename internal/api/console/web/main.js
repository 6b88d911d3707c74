// Loads the page that the address names, and keeps it current.
import { delegate, h, patch } from './dom.js';
import { clock, plural, visible } from './format.js';
import { group, groups } from './groups.js';
import { here, href, keepView, keptView, queryOf } from './location.js';
import { overview } from './overview.js';
import { badge, empty, heading, joined, notice, quiet } from './parts.js';
import { pipeline, pipelines } from './pipelines.js';
import { placement } from './placement.js';
import { record, records } from './records.js';
import { topic, topics } from './topics.js';

const refreshMs = 2000;
const timeoutMs = 20_000;

// A page has the tab that it is under, request(params) giving [route, query], and draw(data, cluster, params).
// One that is still is loaded only once, and pin(data, params) gives the parameters that will show the same again.
// One with a frame draws that even if its data cannot be had.
const pages = new Map(Object.entries({ '': overview, topics, topic, placement, groups, group, pipelines, pipeline, records, record }));
const tabs = [['', 'Overview'], ['topics', 'Topics'], ['placement', 'Replicas'], ['groups', 'Groups'], ['pipelines', 'Pipelines'], ['records', 'Records']];
const missing = { draw: () => [heading('No such page'), empty('Choose one from the bar above.')] };

const app = document.getElementById('app');
const state = { cluster: null, clusterError: null, view: null, visit: null, loading: false };

async function get(route, query, signal) {
  let response;
  try {
    // Relative to the origin alone, since fetch refuses an address with a password in it.
    const address = new URL(`api/${route}${queryOf(query)}`, location.origin + location.pathname);
    response = await fetch(address, { signal: AbortSignal.any([signal, AbortSignal.timeout(timeoutMs)]) });
    if (response.ok) return await response.json();
  } catch {
    throw new Error('this broker does not answer');
  }
  throw Object.assign(new Error((await response.text()).trim()), { status: response.status });
}

// After this, each request would make the browser ask for a password again.
const loggedOut = (error) => error?.status === 401;

// A lasting error is the request's own fault, not an outage.
const lasting = (error) => error.status < 500;

// repeat runs step until it returns true, or the signal ends the visit. A hidden tab asks for nothing.
async function repeat(signal, step) {
  for (let first = true; !signal.aborted; first = false) {
    if ((first || !document.hidden) && (await step())) return;
    await new Promise((resolve) => setTimeout(resolve, refreshMs));
  }
}

function followCluster() {
  const { signal } = new AbortController();
  repeat(signal, async () => {
    try {
      Object.assign(state, { cluster: await get('cluster', {}, signal), clusterError: null });
    } catch (error) {
      state.clusterError = error;
    }
    draw();
    return loggedOut(state.clusterError);
  });
}

function visit() {
  state.visit?.abort();
  state.visit = new AbortController();
  const left = state.view;
  if (left) left.scrollY = scrollY;
  const { page: name, params } = here();
  const returned = keptView();
  const view = returned ?? { name, params, page: pages.get(name) ?? missing, data: null, error: null, scrollY: 0 };
  keepView(view);
  const moved = left?.name !== name || left.params.name !== params.name || left.params.topic !== params.topic;
  const paged = !moved && !returned && document.activeElement.closest('.pager')?.closest('.paged');
  // Within a page the old view stays until the new one has come, so that nothing flickers or loses focus.
  if (moved || returned?.data) state.view = view;
  const settled = view.page.still && view.data !== null;
  state.loading = !settled && view.page.still;
  draw();
  if (state.view === view) scrollTo(0, view.scrollY);
  if (settled) return;
  load(view, state.visit.signal, () => {
    if (paged && paged.getBoundingClientRect().top < 0) paged.scrollIntoView();
    if (moved && left && !document.activeElement.closest('main')) app.querySelector('h1')?.focus({ preventScroll: true });
  });
}

// load shows a view and keeps it current. It calls shown after the first answer.
function load(view, signal, shown) {
  const request = view.page.request?.(view.params);
  let [first, address] = [true, location.hash];
  repeat(signal, async () => {
    let outcome;
    try {
      outcome = { data: request ? await get(...request, signal) : {}, error: null };
    } catch (error) {
      // What is gone or forbidden must not stay on show as if it were only late.
      outcome = { error, data: lasting(error) ? null : view.data };
    }
    // The address can change a moment before the event that ends the visit.
    if (signal.aborted || location.hash !== address) return true;
    Object.assign(state, { view: Object.assign(view, outcome), loading: false });
    if (view.page.pin && !view.error) {
      view.params = view.page.pin(view.data, view.params);
      history.replaceState(history.state, '', href(view.name, view.params));
      address = location.hash;
    }
    draw();
    if (first) shown();
    first = false;
    return !request || loggedOut(view.error) || (view.page.still && (!view.error || lasting(view.error)));
  });
}

// elsewhere links to this same view on the other brokers that were up when last heard of.
function elsewhere() {
  const others = state.cluster?.brokers.filter((broker) => broker.alive && broker.httpAddress) ?? [];
  const link = (broker) => h('a', { href: `${location.protocol}//${broker.httpAddress}/${location.hash}` }, `broker ${broker.id}`);
  return others.length > 0 && [' Try this page on ', joined(others.map(link)), '.'];
}

function status() {
  const { cluster, clusterError } = state;
  if (clusterError) return badge('bad', clusterError.status ? 'unavailable' : 'no connection');
  if (!cluster) return quiet('connecting');
  const down = cluster.brokers.filter((broker) => !broker.alive).length;
  if (down) return badge('bad', `${plural(down, 'broker')} down`);
  return cluster.problems ? badge('warn', 'degraded') : badge('good', 'healthy');
}

function alerts() {
  const { cluster, clusterError, view } = state;
  if (loggedOut(clusterError)) return notice('bad', h('b', null, 'You are logged out. '), 'Reload the page to log in.');
  if (clusterError) {
    return notice('bad', h('b', null, `Cannot update: ${visible(clusterError.message)}.`),
      cluster && ` What is shown is from ${clock(cluster.nowMs)} UTC.`, elsewhere());
  }
  // The worst comes first. The overview lists them all.
  const problems = (view.page !== overview && cluster?.problems) || [];
  return [
    problems.length > 0 && notice('warn', h('b', null, `As broker ${cluster.self} sees it: `), visible(problems[0]), '. ',
      problems.length > 1 && h('a', { href: href('') }, plural(problems.length - 1, 'more problem'))),
    view.error && view.data && notice('bad', `This page is out of date: ${visible(view.error.message)}.`, elsewhere()),
  ];
}

function content() {
  const { cluster, clusterError, view: { page, params, data, error } } = state;
  if (cluster && data) return page.draw(data, cluster, params);
  if (!error) return !clusterError && h('p', { class: 'loading' }, 'Loading…');
  const title = { 400: 'Bad address', 401: 'Logged out', 403: 'Not permitted', 404: 'Not found' }[error.status] ?? 'Not available';
  return [
    page.frame?.(params, error) || heading(title),
    h('div', { class: 'empty', role: 'alert' }, h('p', null, visible(error.message)), !lasting(error) && !clusterError && h('p', null, elsewhere())),
  ];
}

function draw() {
  const { cluster, view } = state;
  const tab = tabs.find(([name]) => name === view.page.tab);
  document.title = [visible(view.params.name ?? view.params.topic ?? ''), tab?.[1], 'Millpond'].filter(Boolean).join(' · ');
  patch(app, h('div', { id: 'app' },
    h('header', null,
      h('a', { class: 'brand', href: href('') }, h('img', { src: 'console/icon.svg', alt: '' }), 'Millpond'),
      h('nav', { 'aria-label': 'Pages' }, tabs.map(([name, text]) => h('a', { href: href(name), 'aria-current': name === tab?.[0] && 'page' }, text))),
      h('div', { class: 'status' }, quiet(cluster && [cluster.user && `${visible(cluster.user)} at `, `broker ${cluster.self}`]), status())),
    h('div', { class: 'alerts', role: 'status' }, alerts()),
    h('main', { 'data-key': href(view.name, { name: view.params.name }), 'aria-busy': state.loading && 'true' }, content())));
}

history.scrollRestoration = 'manual';
delegate(app, ['input', 'click', 'submit', 'keydown', 'focusout', 'pointermove', 'pointerout']);
addEventListener('hashchange', visit);
addEventListener('redraw', () => requestAnimationFrame(draw));
visit();
followCluster();
