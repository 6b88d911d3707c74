// The page and all that it shows are in the fragment, as "#/PAGE?QUERY", so any view can be linked to.

export function here() {
  const [, page, query] = /^#?\/?([^?]*)\??(.*)$/s.exec(location.hash);
  return { page, params: Object.fromEntries(new URLSearchParams(query)) };
}

export function queryOf(params) {
  const given = Object.entries(params).filter(([, value]) => value !== undefined && value !== '');
  return given.length ? `?${new URLSearchParams(given)}` : '';
}

export const href = (page, params = {}) => `#/${page}${queryOf(params)}`;

// changed returns the address of this page with some other parameters.
export const changed = (params) => href(here().page, { ...here().params, ...params });

// go also loads the page afresh if it is the current one.
export function go(address) {
  if (address !== location.hash) {
    location.hash = address;
    return;
  }
  history.replaceState(null, '');
  dispatchEvent(new Event('hashchange'));
}

// Each entry of the tab's history has a key in its state, under which its view is kept for Back and Forward.
const maxKept = 50;
const kept = new Map();

export const keptView = () => kept.get(history.state);

export function keepView(view) {
  if (history.state === null) history.replaceState(Math.random(), '');
  kept.delete(history.state);
  kept.set(history.state, view);
  if (kept.size > maxKept) kept.delete(kept.keys().next().value);
}
