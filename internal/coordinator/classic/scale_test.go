package classic

import (
	"fmt"
	"testing"
	"time"

	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/testkit"
)

// BenchmarkStoredCounts measures an operation among some members, and among ten times as many.
func BenchmarkStoredCounts(b *testing.B) {
	for _, count := range []int{maxMembers / 10, maxMembers} {
		record, now := &statepb.ClassicGroup{Phase: Stable, Generation: 1, ProtocolType: joinAs("", "range").ProtocolType, Protocol: "range"}, time.Now()
		for i := range count {
			record.Members = append(record.Members, joinAs(fmt.Sprint(i), "range").Member)
		}
		member := func(i int64) string { return fmt.Sprint(i % int64(count)) }
		b.Run(fmt.Sprint("a heartbeat/", count), func(b *testing.B) {
			g := Restore(record, now)
			testkit.MeasureCPU(b, func(i int64) { testkit.Must(b, g.Heartbeat(caller(member(i), 1), now)) })
		})
		b.Run(fmt.Sprint("a join/", count), func(b *testing.B) {
			g := Restore(record, now)
			testkit.MeasureCPU(b, func(i int64) {
				g.Join(Ticket(i+1), joinAs(member(i), "range"), now)
				g.Flush()
			})
		})
	}
}
