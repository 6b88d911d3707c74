// The first page: totals, plots and brokers.
import { h } from './dom.js';
import { count, plural, rate, unknown, visible } from './format.js';
import { lagPlot } from './groups.js';
import { badge, columns, figures, heading, healthBadge, named, notice, quiet, section, table } from './parts.js';
import { graph, omittedPipelines } from './pipelines.js';
import { plot } from './plot.js';

const idle = { leaders: 0, replicas: 0, behind: 0, appended: null };

export function brokerState({ alive, draining }) {
  if (!alive) return badge('bad', 'down');
  return draining ? badge('warn', 'draining') : badge('good', 'up');
}

function brokers(loads, cluster) {
  const load = (broker) => loads[broker.id] ?? idle;
  return table([
    ['Broker', (b) => [h('b', null, b.id), b.id === cluster.metadataLeader && quiet(' leads the metadata')], 'name'],
    ['State', brokerState],
    ['Address', (b) => visible(b.address), 'mono'],
    ['Kafka', (b) => visible(b.kafkaAddress) || unknown, 'mono'],
    ['Rack', (b) => visible(b.rack) || unknown],
    ['Leaders', (b) => count(load(b).leaders), 'number'],
    ['Replicas', (b) => count(load(b).replicas), 'number'],
    ['Not in sync', (b) => (load(b).behind ? badge('warn', count(load(b).behind)) : '0'), 'number'],
    ['Offsets/s', (b) => rate(load(b).appended), 'number'],
  ], cluster.brokers);
}

const findings = (title, tone, list) => list && section(title, notice(tone, h('ul', null, list.map((text) => h('li', null, visible(text))))));

export const overview = {
  tab: '',
  request: () => ['overview', {}],
  draw(data, cluster) {
    const { nowMs } = cluster;
    const partial = data.partial && ', incomplete';
    return [
      heading('Cluster', h('span', { class: 'quiet mono' }, cluster.id)),
      figures(
        ['Brokers', count(cluster.brokers.filter((b) => b.alive).length), `of ${cluster.brokers.length} up`],
        ['Partitions', count(data.partitions), `in ${plural(data.topics, 'topic')}`],
        ['Replication', data.partitions ? healthBadge(data) : unknown],
        ['Throughput', rate(data.appended), ['offsets/s', partial]],
        ['Lag', count(data.lag), [`offsets, in ${plural(data.groups, 'group')}`, partial]]),
      findings(`Problems, as broker ${cluster.self} sees them`, 'warn', cluster.problems),
      columns(
        plot({ title: 'Throughput', unit: 'offsets/s, the busiest topics now', lines: data.appendedPlot, nowMs, label: (name) => named('topic', name), none: 'No topics yet.' }),
        lagPlot(data.lagPlot, data.groups, nowMs)),
      section('Brokers', brokers(data.loads, cluster)),
      graph('Pipelines', data.pipelines),
      omittedPipelines(data.pipelinesOmitted),
      findings('Warnings', 'quiet', cluster.warnings),
    ];
  },
};
