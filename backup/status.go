// Package backup copies a cluster to a directory or an S3-compatible bucket while
// it runs, and restores it, or one of its topics, as of any time that the copy covers.
// It also verifies a copy, and prunes the times that are no longer wanted.
//
// A backup is named by a URL: file:///path, or s3://bucket/prefix.
package backup

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/storage/objectstore"
	pb "github.com/millpond-log/millpond/proto/millpond/v1"
)

var (
	// ErrNoBackup means that there is no backup at a URL, or none that can be restored yet.
	ErrNoBackup = errors.New("no backup")
	// ErrDamaged means that a part of a backup is missing or fails its checksum. The text names it.
	ErrDamaged = errors.New("the backup is damaged or incomplete")
	// ErrOutOfRange means that a backup cannot be restored as of a time. The text names times that can be.
	ErrOutOfRange = errors.New("time out of range")
	// ErrOtherCluster means that a URL holds the backup of another cluster.
	ErrOtherCluster = errors.New("the backup is of another cluster")
	// ErrBadURL means that a URL names no place, or that AWS's settings are unusable. It comes with [client.ErrInvalid].
	ErrBadURL = errors.New("bad URL")
	// ErrTakenOver means that a later run has begun to write to the same URL, or a later prune to prune it.
	ErrTakenOver = errors.New("another run has taken over the backup")
)

// Status is what a backup holds.
type Status struct {
	ClusterID string
	// The cluster can be restored as of any time from Oldest to Newest that is in
	// no blind spot. Both are zero until a first run has copied everything.
	Oldest, Newest time.Time
	Bytes          int64
	// Topics are those that the cluster had when it was last seen.
	Topics []string
	// Deleted are the latest 100 deleted topics that the backup has.
	Deleted []DeletedTopic
	// Problems are the first 100 of ProblemCount. If there are any, the status comes with [ErrDamaged].
	Problems     []Problem
	ProblemCount int64
	// Gaps and BlindSpots are the latest 100 of GapCount and BlindSpotCount.
	Gaps                     []Gap
	BlindSpots               []BlindSpot
	GapCount, BlindSpotCount int64
	// NewGaps is set only by [Run]. It counts the gaps that the run added, other than in a backup's first copy:
	// what was removed before there was a backup is no failure of it.
	NewGaps int64
}

// DeletedTopic can be restored as of times before Deleted.
type DeletedTopic struct {
	Name, ID string
	Deleted  time.Time
}

// Problem is an object that is missing or damaged.
type Problem struct {
	// Object is its name below the backup's URL, and Fault a phrase such as "is missing".
	Object, Fault string
}

func (p Problem) String() string { return p.Object + " " + p.Fault }

// Gap is records that retention, a trim or a delete removed before they were copied.
type Gap struct {
	Topic string
	// Partition is -1 when a topic was deleted. The offsets are then not known.
	Partition int32
	// From is the first missing offset, and To the one after the last.
	From, To int64
	Removed  time.Time
}

func (g Gap) String() string {
	if g.Partition < 0 {
		return fmt.Sprintf("topic %q was deleted at %s, before its last records were copied", g.Topic, formatTime(g.Removed))
	}
	return fmt.Sprintf("offsets %d to %d of topic %q partition %d were removed before they were copied", g.From, g.To-1, g.Topic, g.Partition)
}

// BlindSpot is the times strictly between two, as of which the whole cluster cannot be restored.
type BlindSpot struct {
	After, Until time.Time
	Reason       string
}

// Progress is how far a run's current round, a restore, a verification or a prune has got.
type Progress struct {
	// Bytes have been moved since the start.
	Bytes int64
	// Fraction is from 0 to 1.
	Fraction float64
	// Newest is the newest time that a run has made restorable.
	Newest time.Time
}

// ReadStatus describes the backup at a URL, and lists its objects to see that none is missing. If one is, it returns
// the status and [ErrDamaged]. It needs no cluster, and does not read the records: [Verify] does.
func ReadStatus(ctx context.Context, url string) (Status, error) {
	objects, err := openStore(url)
	if err != nil {
		return Status{}, err
	}
	defer objects.Close()
	found, err := withView(ctx, objects, func(v view) (inventory, error) { return takeInventory(ctx, v) })
	return found.status(), err
}

func openStore(url string) (objectstore.Store, error) {
	objects, err := objectstore.Open(url)
	if err != nil {
		return nil, failure(errors.Join(ErrBadURL, client.ErrInvalid), "backup location: %v", err)
	}
	return objects, nil
}

func statusOf(v view, tally *statepb.BackupTally) Status {
	head := v.head
	s := Status{
		ClusterID: head.GetClusterId(), Oldest: timeOf(v.oldestMs()), Newest: timeOf(head.GetRestorableMs()),
		Bytes: v.bytes(), GapCount: head.GetGapCount(), BlindSpotCount: head.GetBlindSpotCount(),
	}
	for _, d := range tally.GetDeletions() {
		if d.GetTimeMs() > horizonOf(v.prune, d.GetTopicId()) {
			s.Deleted = append(s.Deleted, deletedTopicOf(d))
		}
	}
	for _, topic := range head.GetCatalog().GetTopics() {
		s.Topics = append(s.Topics, topic.GetName())
	}
	for _, g := range head.GetGaps() {
		s.Gaps = append(s.Gaps, gapOf(g))
	}
	for _, b := range head.GetBlindSpots() {
		s.BlindSpots = append(s.BlindSpots, BlindSpot{timeOf(b.GetAfterMs()), timeOf(b.GetUntilMs()), b.GetReason()})
	}
	return s
}

func deletedTopicOf(d *pb.Deletion) DeletedTopic {
	return DeletedTopic{d.GetTopic(), d.GetTopicId(), timeOf(d.GetTimeMs())}
}

func gapOf(g *statepb.BackupGap) Gap {
	return Gap{g.GetTopic(), g.GetPartition(), g.GetFromOffset(), g.GetToOffset(), timeOf(g.GetRemovedMs())}
}

func timeOf(ms int64) time.Time {
	if ms == 0 {
		return time.Time{}
	}
	return time.UnixMilli(ms).UTC()
}

func formatTime(t time.Time) string { return t.UTC().Format("2006-01-02T15:04:05.000Z") }

func formatMs(ms int64) string { return formatTime(time.UnixMilli(ms)) }

// failure returns an error that matches kind, without its text.
func failure(kind error, format string, args ...any) error {
	return fmt.Errorf("%s%.0w", fmt.Sprintf(format, args...), kind)
}
