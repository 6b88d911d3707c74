//go:build interop

package interop

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/klauspost/compress/snappy/xerial"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millpond-log/millpond/internal/format/batch"
	"github.com/millpond-log/millpond/internal/testkit"
)

// newShardWith is newShard for a topic with settings, each key=value.
func (p *probe) newShardWith(topic string, settings ...string) shard {
	p.t.Helper()
	request := kmsg.CreateTopicsRequestTopic{Topic: topic, NumPartitions: 1, ReplicationFactor: -1}
	for key, value := range testkit.Settings(settings...) {
		request.Configs = append(request.Configs, kmsg.CreateTopicsRequestTopicConfig{Name: key, Value: &value})
	}
	p.must(p.createTopic(request))
	return p.leaderOf(topic)
}

func batchOf(codec batch.Codec, records ...batch.Record) []byte {
	var builder batch.Builder
	for _, r := range records {
		builder.Add(r)
	}
	return builder.Finish(batch.Options{Codec: codec, Producer: batch.NoProducer})
}

// withBody returns a batch with other bytes for its records, and a length and a checksum to match.
func withBody(data []byte, codec batch.Codec, body []byte) []byte {
	data = slices.Concat(data[:batch.HeaderBytes], body)
	data[22] = byte(codec)
	binary.BigEndian.PutUint32(data[8:], uint32(len(data)-12))
	binary.BigEndian.PutUint32(data[17:], crc32.Checksum(data[21:], crc32.MakeTable(crc32.Castagnoli)))
	return data
}

func writeEdges(p *probe) {
	write := func(question string, s shard, data []byte) {
		var answer kmsg.ProduceResponseTopicPartition
		p.settled(func() int16 {
			answer = exchange[*kmsg.ProduceResponse](s.wire, 11, &kmsg.ProduceRequest{Acks: -1, TimeoutMillis: 60_000, Topics: []kmsg.ProduceRequestTopic{
				{Topic: s.topic, Partitions: []kmsg.ProduceRequestTopicPartition{{Records: data}}},
			}}).Topics[0].Partitions[0]
			return answer.ErrorCode
		})
		details := []int64{answer.BaseOffset}
		for _, record := range answer.ErrorRecords {
			details = append(details, int64(record.RelativeOffset))
		}
		p.note(question, answer.ErrorCode, details...)
	}
	nowMs, key, value := time.Now().UnixMilli(), []byte("k"), make([]byte, 3000)
	good, keyless := batch.Record{Key: key, Value: value, TimeMs: nowMs}, batch.Record{Value: value, TimeMs: nowMs}
	old, early := batch.Record{Key: key, TimeMs: nowMs - 7_200_000}, batch.Record{Key: key, TimeMs: nowMs + 7_200_000}

	s := p.newShardWith("rules", "cleanup.policy=compact", "message.timestamp.before.max.ms=3600000", "message.timestamp.after.max.ms=3600000")
	write("records without keys", s, batchOf(batch.None, good, keyless, good, keyless))
	write("compressed records without keys", s, batchOf(batch.LZ4, keyless, good))
	write("times out of bounds", s, batchOf(batch.None, old, good, early))
	write("a time out of bounds, and no key", s, batchOf(batch.Gzip, good, keyless, early))
	write("no time", s, batchOf(batch.None, batch.Record{Key: key, TimeMs: -1}))
	s = p.newShardWith("append-time", "message.timestamp.type=LogAppendTime", "message.timestamp.before.max.ms=1")
	write("an old time that the broker replaces", s, batchOf(batch.None, old))
	s = p.newShardWith("expanding", "compression.type=uncompressed", "max.message.bytes=4000")
	write("a batch that fits only while compressed", s, batchOf(batch.Zstd, good, good))
	write("a batch that fits either way", s, batchOf(batch.Zstd, good))
	s = p.newShardWith("large-records", "max.decompressed.message.bytes=2000")
	write("a large record, compressed", s, batchOf(batch.Zstd, good))
	write("a large record, not compressed", s, batchOf(batch.None, good))
	write("more replicas in sync than there are", p.newShardWith("in-sync", "min.insync.replicas=5"), batchOf(batch.None, good))
}

// Batches are damaged at random inside their compression, with a good checksum around it. Most are refused.
func TestJavaReadsWhateverIsStoredAndWritesWithZstdsHighestLevel(t *testing.T) {
	f := newFixture(t)
	p := &probe{t: t, seed: dial(t, f.kafkaAddr(1))}
	record := batch.Record{TimeMs: 1, Value: []byte(strings.Repeat("a mill by a pond, ", 6) + "and a wheel")}
	plain := batchOf(batch.None, record, record)
	samples := [][]byte{withBody(plain, batch.Snappy, xerial.Encode(nil, plain[batch.HeaderBytes:]))}
	topics := []string{"producer", "uncompressed"}
	for _, codec := range []batch.Codec{batch.Gzip, batch.Snappy, batch.LZ4, batch.Zstd} {
		samples, topics = append(samples, batchOf(codec, record, record)), append(topics, codec.String())
	}
	shards := map[string]shard{}
	for _, topic := range topics {
		shards[topic] = p.newShardWith(topic, "compression.type="+topic, "compression.lz4.level=17")
		for _, data := range append(samples, plain) {
			p.must(p.settled(func() int16 { code, _ := shards[topic].produce(data); return code }))
		}
	}
	linked := bytes.Replace(samples[3], []byte("\x04\x22\x4d\x18\x60\x40\x82"), []byte("\x04\x22\x4d\x18\x40\x40\xc0"), 1)
	if code, _ := shards["producer"].produce(withBody(linked, batch.LZ4, linked[batch.HeaderBytes:])); codeName(code) != "INVALID_RECORD" {
		t.Errorf("LZ4 with linked blocks got %s", codeName(code))
	}

	random, outcomes := rand.New(rand.NewPCG(1, 2)), map[string]int{}
	for range 6000 {
		sample := samples[random.IntN(len(samples))]
		body := slices.Clone(sample[batch.HeaderBytes:])
		switch at := random.IntN(len(body)); random.IntN(4) {
		case 0:
			body = slices.Delete(body, at, at+1)
		case 1:
			body = slices.Insert(body, at+1, make([]byte, 1+random.IntN(4))...)
		default:
			body[at] ^= 1 << random.IntN(8)
		}
		code, _ := shards["producer"].produce(withBody(sample, batch.Codec(sample[22]), body))
		outcomes[codeName(code)]++
	}
	if outcomes["NONE"] < 100 || outcomes["INVALID_RECORD"] < 100 {
		t.Fatalf("the damaged batches got %v", outcomes)
	}

	got := lines(run(t, java(t, "ReadBack", append([]string{f.bootstrap}, topics...)...)))
	var want []string
	for _, topic := range topics {
		for _, r := range f.read(topic) {
			want = append(want, fmt.Sprintf("%s %x", topic, r.Value))
		}
	}
	wantLines(t, "read by Java", got, want)
}
