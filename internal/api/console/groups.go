package console

import (
	"cmp"
	"context"
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/pipelinelog"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
)

type groupRow struct {
	Name string `json:"name"`
	// Described is false if only the name is known.
	Described        bool     `json:"described"`
	State            string   `json:"state"`
	Pipeline         bool     `json:"pipeline"`
	Topics           []string `json:"topics"`
	Members          int      `json:"members"`
	Lag              *exact   `json:"lag"`
	Ingest           float64  `json:"ingest"`
	Processed        float64  `json:"processed"`
	CatchUpSeconds   *float64 `json:"catchUpSeconds"`
	OvertakenSeconds *float64 `json:"overtakenSeconds"`
}

func summarizeGroup(s *Services, name string, described *api.DescribeGroupResponse) groupRow {
	row := groupRow{Name: name, State: described.GetState().String(), Pipeline: s.Metadata.View().Topic(pipelinelog.Topic(name)) != nil}
	if described == nil {
		return row
	}
	row.Described, row.Members, row.Lag = true, len(described.GetMembers()), (*exact)(described.Lag)
	if pace := described.GetPace(); pace != nil {
		row.Ingest, row.Processed = pace.GetIngestRate(), pace.GetProcessRate()
		row.CatchUpSeconds, row.OvertakenSeconds = pace.CatchUpSeconds, pace.OvertakenSeconds
	}
	for _, p := range described.GetPartitions() {
		row.Topics = append(row.Topics, p.GetTopic())
	}
	row.Topics = slices.Compact(row.Topics)
	return row
}

// Groups is the list of groups.
type Groups struct {
	Groups []groupRow `json:"groups"`
	// Total counts the groups before the filters.
	Total   int    `json:"total"`
	Omitted int    `json:"omitted"`
	Problem string `json:"problem"`
	LagPlot []line `json:"lagPlot"`
}

func (c *Console) Groups(ctx context.Context, r Request) (*Groups, error) {
	samples := c.groups.get(ctx)
	if samples.byName == nil {
		return nil, errNoSample
	}
	minLag, err := strconv.ParseUint(cmp.Or(r.Query.Get("lag"), "0"), 10, 63)
	if err != nil {
		return nil, errcode.New(errcode.Invalid, "the least lag is %.40q, and must be a whole number from 0", r.Query.Get("lag"))
	}
	list := &Groups{Total: len(samples.names), Problem: samples.problem}
	for _, name := range matching(samples.names, r.Query, func(name string) string { return name }) {
		// A lag that is unknown may be any, so no filter hides it.
		if row := summarizeGroup(r.service, name, samples.byName[name].described); row.Lag == nil || *row.Lag >= exact(minLag) {
			list.Groups, list.LagPlot = append(list.Groups, row), append(list.LagPlot, line{name, samples.byName[name].lag})
		}
	}
	list.LagPlot = highest(list.LagPlot)
	list.Groups, list.Omitted, err = firstRows(list.Groups, r.Query, "lag", map[string]func(groupRow) float64{
		"lag": func(g groupRow) float64 {
			if g.Lag == nil && !samples.byName[g.Name].at.IsZero() {
				return math.Inf(1) // A leader that it depends on is missing, which is worse than any lag.
			}
			return rank(g.Lag)
		},
		"appended":  func(g groupRow) float64 { return g.Ingest },
		"processed": func(g groupRow) float64 { return g.Processed },
	})
	return list, err
}

// Group is one group in full.
type Group struct {
	groupRow
	Coordinator int32           `json:"coordinator"`
	ProtectedBy []string        `json:"protectedBy"`
	Roster      []member        `json:"roster"`
	Rows        []groupPosition `json:"rows"`
	LagPlot     []line          `json:"lagPlot"`
	RatePlot    []line          `json:"ratePlot"`
}

type member struct {
	ID       string   `json:"id"`
	StaticID string   `json:"staticId"`
	Client   string   `json:"client"`
	Protocol string   `json:"protocol"`
	Topics   []string `json:"topics"`
}

var protocolNames = map[api.GroupProtocol]string{
	api.GroupProtocol_GROUP_PROTOCOL_GRPC:     "gRPC",
	api.GroupProtocol_GROUP_PROTOCOL_CLASSIC:  "Kafka classic",
	api.GroupProtocol_GROUP_PROTOCOL_CONSUMER: "Kafka consumer",
}

type groupPosition struct {
	Topic     string `json:"topic"`
	TopicID   string `json:"topicId"`
	Partition int32  `json:"partition"`
	Committed *exact `json:"committed"`
	Start     *exact `json:"start"`
	End       *exact `json:"end"`
	Lag       *exact `json:"lag"`
	Owner     string `json:"owner"`
}

// Group asks afresh for a group whose sample is missing or old, which also gets the reason if there is one.
func (c *Console) Group(ctx context.Context, r Request) (*Group, error) {
	name := r.Query.Get("name")
	sample := c.groups.get(ctx).byName[name]
	described := sample.described
	if described == nil || time.Since(sample.at) > roundTimeout {
		var err error
		described, err = r.service.Lag.DescribeGroup(ctx, &api.DescribeGroupRequest{Group: name})
		if errcode.CodeOf(err) == errcode.Unavailable {
			return nil, errcode.New(errcode.Unavailable, "the coordinator of group %q does not answer: %v", name, err)
		} else if err != nil {
			return nil, err
		}
	}
	g := &Group{
		groupRow: summarizeGroup(r.service, name, described), Coordinator: described.GetCoordinator(), ProtectedBy: described.GetProtectedBy(),
		LagPlot: []line{{"lag", sample.lag}}, RatePlot: []line{{"appended", sample.ingest}, {"processed", sample.processed}},
	}
	for _, m := range described.GetMembers() {
		g.Roster = append(g.Roster, member{m.GetId(), m.GetStaticId(), m.GetClientName(), protocolNames[m.GetProtocol()], m.GetTopics()})
	}
	for _, p := range described.GetPartitions() {
		g.Rows = append(g.Rows, groupPosition{
			p.GetTopic(), topicID(r.service, p.GetTopic()), p.GetPartition(),
			known(p.GetCommitted()), known(p.GetStartOffset()), known(p.GetEndOffset()), known(p.GetLag()), p.GetOwner(),
		})
	}
	return g, nil
}

func topicID(s *Services, name string) string {
	if topic := s.Metadata.View().Topic(name); topic != nil {
		return topic.GetId()
	}
	return ""
}
