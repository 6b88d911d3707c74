package console

import (
	"context"
	"slices"
	"time"

	api "github.com/millpond-log/millpond/proto/millpond/v1"
)

// Cluster is what every page shows at its top.
type Cluster struct {
	ID   string `json:"id"`
	Self int32  `json:"self"`
	User string `json:"user"`
	// NowMs is by the clock that times the plots.
	NowMs          int64    `json:"nowMs"`
	MetadataLeader int32    `json:"metadataLeader"`
	Brokers        []broker `json:"brokers"`
	Problems       []string `json:"problems"`
	Warnings       []string `json:"warnings"`
}

type broker struct {
	ID           int32  `json:"id"`
	Address      string `json:"address"`
	KafkaAddress string `json:"kafkaAddress"`
	// HTTPAddress is that of another broker's console, while this one is connected to it.
	HTTPAddress string `json:"httpAddress"`
	Rack        string `json:"rack"`
	Alive       bool   `json:"alive"`
	Draining    bool   `json:"draining"`
}

// Cluster also keeps the samples coming, whichever page is open.
func (c *Console) Cluster(ctx context.Context, r Request) (*Cluster, error) {
	c.traffic.want()
	c.groups.want()
	c.pipelines.want()
	status, err := r.service.Status.ClusterStatus(ctx, &api.ClusterStatusRequest{})
	if err != nil {
		return nil, err
	}
	cluster := &Cluster{
		ID: status.GetClusterId(), Self: r.service.Metadata.Self.Node, User: r.Caller.Name(), NowMs: time.Now().UnixMilli(),
		MetadataLeader: status.GetMetadataLeader(), Problems: status.GetProblems(), Warnings: status.GetWarnings(),
	}
	for _, b := range status.GetBrokers() {
		cluster.Brokers = append(cluster.Brokers, broker{
			b.GetId(), b.GetAddress(), b.GetKafkaAddress(), r.service.Metadata.Network.Hello(b.GetId()).GetHttpAddress(), b.GetRack(), b.GetAlive(), b.GetDraining(),
		})
	}
	return cluster, nil
}

// Overview adds up the topics and groups.
type Overview struct {
	Topics int `json:"topics"`
	health
	Groups int `json:"groups"`
	// Loads is by broker id.
	Loads map[int32]*load `json:"loads"`
	// Appended and Lag are sums over what has answered. Partial means that something has not.
	Appended         *float64      `json:"appended"`
	Lag              *exact        `json:"lag"`
	Partial          bool          `json:"partial"`
	AppendedPlot     []line        `json:"appendedPlot"`
	LagPlot          []line        `json:"lagPlot"`
	Pipelines        []pipelineRow `json:"pipelines"`
	PipelinesOmitted int           `json:"pipelinesOmitted"`
}

// load is a broker's share of the topics' partitions.
type load struct {
	Leaders  int      `json:"leaders"`
	Replicas int      `json:"replicas"`
	Behind   int      `json:"behind"`
	Appended *float64 `json:"appended"`
}

func (c *Console) Overview(ctx context.Context, r Request) (*Overview, error) {
	described, err := r.service.Metadata.Describe(ctx, &api.MetadataRequest{AllTopics: true})
	if err != nil {
		return nil, err
	}
	traffic, groups := c.traffic.get(ctx), c.groups.get(ctx)
	o := &Overview{Topics: len(described.GetTopics()), Groups: len(groups.names), Partial: groups.problem != "", Loads: map[int32]*load{}}
	for _, topic := range described.GetTopics() {
		sample := traffic.topics[topic.GetId()]
		for _, p := range topic.GetPartitions() {
			o.count(p)
			o.place(p, sample.partitions[p.GetPartition()].appended)
		}
		if rate := sample.appended.last(); rate != nil {
			o.Appended = plus(o.Appended, *rate)
		}
		o.Partial = o.Partial || len(sample.partitions) < len(topic.GetPartitions())
		if !belongsToPipeline(topic.GetName()) {
			o.AppendedPlot = append(o.AppendedPlot, line{topic.GetName(), sample.appended})
		}
	}
	for _, name := range groups.names {
		sample := groups.byName[name]
		if sample.described != nil && sample.described.Lag != nil {
			o.Lag = plus(o.Lag, exact(sample.described.GetLag()))
		} else {
			o.Partial = true
		}
		o.LagPlot = append(o.LagPlot, line{name, sample.lag})
	}
	pipelines := c.pipelines.current()
	o.Pipelines, o.PipelinesOmitted = pipelines.rows(r.Caller, groups), pipelines.omitted
	o.AppendedPlot, o.LagPlot = highest(o.AppendedPlot), highest(o.LagPlot)
	return o, nil
}

func (o *Overview) place(p *api.Partition, appended *float64) {
	for _, id := range p.GetReplicas() {
		if o.Loads[id] == nil {
			o.Loads[id] = new(load)
		}
		l := o.Loads[id]
		l.Replicas++
		if !slices.Contains(p.GetInSync(), id) {
			l.Behind++
		}
		if id == p.GetLeader() {
			l.Leaders++
			if appended != nil {
				l.Appended = plus(l.Appended, *appended)
			}
		}
	}
}
