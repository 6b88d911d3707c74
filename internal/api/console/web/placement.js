// The map of leaders and replicas: a row for each topic, a column for each broker.
import { h } from './dom.js';
import { visible } from './format.js';
import { brokerState } from './overview.js';
import { filterBox, heading, named, noTopics, omitted, quiet, table } from './parts.js';

const roles = { leader: 'leader', follower: 'follower, in sync', behind: 'not in sync', leaderless: 'partition has no leader' };

function roleOf({ leader, inSync }, broker) {
  if (!leader) return 'leaderless';
  if (leader === broker) return 'leader';
  return inSync.includes(broker) ? 'follower' : 'behind';
}

// chip draws one broker's replica of a partition.
export function chip(topic, number, partition, broker, text) {
  const role = roleOf(partition, broker);
  return h('span', { class: `chip ${role}`, role: 'img', title: `${topic} partition ${number} on broker ${broker}: ${roles[role]}` }, text);
}

export const key = () => h('ul', { class: 'key' }, Object.entries(roles).map(([role, text]) => h('li', null, h('span', { class: `chip ${role}` }), text)));

const column = (broker) => [
  [`Broker ${broker.id} `, broker.rack && quiet(`${visible(broker.rack)} `), brokerState(broker)],
  (t) => h('div', { class: 'chips' }, t.partitions.map((p, i) => p.replicas.includes(broker.id) && chip(t.name, i, p, broker.id, i))),
  'lane',
];

export const placement = {
  tab: 'placement',
  request: ({ filter }) => ['placement', { filter }],
  draw: (data, { brokers }, { filter }) => [
    heading('Leaders and replicas', filterBox('Filter topics')),
    data.topics ? [table([['Topic', (t) => named('topic', t.name), 'name'], ...brokers.map(column)], data.topics), key()] : noTopics(filter),
    omitted(data.omitted, 'topic'),
  ],
};
