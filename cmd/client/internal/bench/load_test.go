package bench

import (
	"testing"
	"time"

	"github.com/klauspost/compress/zstd"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/testkit"
)

func TestNoBatchOfPayloadsCompresses(t *testing.T) {
	const batchBytes = 1 << 20
	encoder, err := zstd.NewWriter(nil)
	testkit.Must(t, err)
	defer encoder.Close()
	values := newPayloads(Load{Topic: client.Topic{MaxMessageBytes: batchBytes}, SizeBytes: 1000})
	for range 5 {
		var batch []byte
		for len(batch) < batchBytes {
			batch = append(batch, values.next()...)
		}
		if size := len(encoder.EncodeAll(batch, nil)); size < len(batch) {
			t.Fatalf("%d bytes shrank to %d", len(batch), size)
		}
	}
}

func TestARecordThatIsLateKeepsItsIntendedTime(t *testing.T) {
	began := time.Now().Add(-time.Minute)
	due, ok := Load{RatePerSecond: 100, Duration: time.Hour}.awaitTurn(t.Context(), began, 50)
	if !ok || due.Sub(began) != 500*time.Millisecond {
		t.Fatalf("due after %v, %v", due.Sub(began), ok)
	}
}
