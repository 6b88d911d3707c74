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

// go also loads the page again if it is the current one.
export function go(address) {
  if (address === location.hash) dispatchEvent(new Event('hashchange'));
  else location.hash = address;
}
