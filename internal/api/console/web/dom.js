// Builds and updates elements. A string always becomes a text node, never markup.

export const h = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);

export const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS('http://www.w3.org/2000/svg', tag), attributes, children);

const present = (value) => value !== null && value !== undefined && value !== false;

// The attribute "on" holds handlers by event type, for delegate.
function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes ?? {})) {
    if (name === 'on') element.handlers = value;
    else if (present(value)) element.setAttribute(name, value === true ? '' : value);
  }
  for (const child of children.flat(Infinity).filter(present)) element.append(child);
  return element;
}

// delegate calls handlers from the root, so that patch can replace them.
export function delegate(root, types) {
  for (const type of types) {
    root.addEventListener(type, (event) => {
      for (let element = event.target; element; element = element.parentElement) {
        element.handlers?.[type]?.(event, element);
      }
    });
  }
}

// patchField overwrites what was typed or chosen only when the page has moved on, and never under a search in progress.
function patchField(old, fresh) {
  if (old instanceof HTMLOptionElement && fresh.defaultSelected && !old.defaultSelected) old.selected = true;
  if (old instanceof HTMLInputElement && old.defaultValue !== fresh.defaultValue && !old.matches('[type=search]:focus')) {
    old.value = fresh.defaultValue;
  }
}

// patch makes old look like fresh. It keeps what has not changed, and with it focus, selection and what was typed.
export function patch(old, fresh) {
  if (old.nodeName !== fresh.nodeName || old.dataset?.key !== fresh.dataset?.key) {
    old.replaceWith(fresh);
    return;
  }
  if (old.nodeType === Node.TEXT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return;
  }
  old.handlers = fresh.handlers;
  patchField(old, fresh);
  for (const name of old.getAttributeNames()) {
    // Whether a fold is open is the reader's choice.
    if (!fresh.hasAttribute(name) && name !== 'open') old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  const had = [...old.childNodes];
  const wanted = [...fresh.childNodes];
  wanted.forEach((child, i) => (had[i] ? patch(had[i], child) : old.append(child)));
  for (const extra of had.slice(wanted.length)) extra.remove();
}
