// Turns values into text. Offsets, counts and times arrive as strings, and stay exact as BigInts. Null is "not known".

export const unknown = '–';

export const count = (n) => (n === null ? unknown : BigInt(n).toLocaleString('en-US'));

export const plural = (n, noun) => `${count(n)} ${noun}${BigInt(n) === 1n ? '' : 's'}`;

export const rate = (n) => (n === null ? unknown : n.toLocaleString('en-US', { maximumFractionDigits: n < 10 ? 1 : 0 }));

export const compact = (n) => n.toLocaleString('en-US', { notation: 'compact', maximumSignificantDigits: 3 });

function scaled(n, units) {
  const [size, name] = units.findLast(([unit]) => n >= unit) ?? units[0];
  return `${(n / size).toLocaleString('en-US', { maximumFractionDigits: 1 })} ${name}`;
}

export const bytes = (n) => scaled(Number(n), ['B', 'KiB', 'MiB', 'GiB', 'TiB'].map((name, i) => [1024 ** i, name]));

export const duration = (ms) => scaled(Number(ms), [[1, 'ms'], [1e3, 's'], [6e4, 'min'], [36e5, 'h'], [864e5, 'd']]);

// time gives UTC, or "@" and milliseconds outside the years 0 to 9999.
export function time(ms) {
  if (ms === null) return unknown;
  const date = new Date(Number(ms));
  const year = date.getUTCFullYear();
  return year >= 0 && year <= 9999 ? date.toISOString().replace('T', ' ').slice(0, -1) : `@${ms}`;
}

export const clock = (ms) => time(ms).slice(11, 19);

// visible escapes the characters that show as nothing, or that reorder their neighbours.
export const visible = (text) =>
  text.replace(/[^\P{Cc}\n\t]|[\p{Bidi_Control}\u200b\u2028\u2029\ufeff]/gu, (c) => `\\u${c.codePointAt(0).toString(16).padStart(4, '0')}`);
