package recordtext

import (
	"bytes"
	"encoding/json"
	"reflect"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/testkit"
)

var sample = client.Record{
	Topic: "orders", Partition: 2, Offset: 7, Key: []byte("k"), Value: []byte("<é>\n"),
	Headers:   []client.Header{{Key: "a", Value: []byte("1")}, {Key: "a", Value: []byte{0xff}}},
	EventTime: time.UnixMilli(1798192800120), AppendTime: time.UnixMilli(1798192801000),
}

func TestJSONHasTheDocumentedFields(t *testing.T) {
	want := `{"topic":"orders","partition":2,"offset":7,"key":"k","value":"<é>\n",` +
		`"headers":[{"key":"a","value":"1"},{"key":"a","value_base64":"/w=="}],` +
		`"event_time":"2026-12-25T10:00:00.120Z","append_time":"2026-12-25T10:00:01.000Z"}` + "\n"
	if got := string(AppendJSON(nil, &sample)); got != want {
		t.Fatalf("got %s", got)
	}
}

func TestAnyRecordSurvivesJSON(t *testing.T) {
	data := rapid.OneOf(
		rapid.Just([]byte(nil)),
		rapid.Map(rapid.SliceOf(rapid.Byte()), func(b []byte) []byte { return append([]byte{}, b...) }),
		rapid.Map(rapid.String(), func(s string) []byte { return []byte(s) }),
		rapid.Just([]byte("\ufffd \\ud800 \u2028")),
	)
	header := rapid.Custom(func(t *rapid.T) client.Header {
		return client.Header{Key: string(data.Draw(t, "name")), Value: data.Draw(t, "value")}
	})
	eventMs := rapid.OneOf(rapid.Int64(), rapid.SampledFrom([]int64{time.Time{}.UnixMilli(), 1798192800, 179819280000000, 1798192800000000}))
	rapid.Check(t, func(t *rapid.T) {
		want := client.Record{
			Partition: rapid.Int32Min(0).Draw(t, "partition"), Key: data.Draw(t, "key"), Value: data.Draw(t, "value"),
			Headers:   append([]client.Header(nil), rapid.SliceOf(header).Draw(t, "headers")...),
			EventTime: time.UnixMilli(eventMs.Draw(t, "event time")),
		}
		line := AppendJSON(nil, &want)
		if !json.Valid(line) || bytes.Count(line, []byte("\n")) != 1 {
			t.Fatalf("not one line of JSON: %q", line)
		}
		got, err := ParseJSON(line)
		if err != nil || got.EventTime.IsZero() || got.EventTime.UnixMilli() != want.EventTime.UnixMilli() {
			t.Fatalf("%s: got time %v, %v", line, got.EventTime, err)
		}
		got.EventTime = want.EventTime
		if !reflect.DeepEqual(got, want) {
			t.Fatalf("%s: got %#v", line, got)
		}
	})
}

func TestHandWrittenJSONIsRead(t *testing.T) {
	got, err := ParseJSON([]byte(` {"key": 10000000000000000001, "value": {"a": [1.50, "},\"\\"]}, "headers": {"z": "\ud83e\udd86", "a": null}, "event_time": "2026-12-25 10:00"} `))
	want := client.Record{
		Partition: client.AnyPartition, Key: []byte("10000000000000000001"), Value: []byte(`{"a": [1.50, "},\"\\"]}`),
		Headers:   []client.Header{{Key: "z", Value: []byte("🦆")}, {Key: "a"}},
		EventTime: time.Date(2026, 12, 25, 10, 0, 0, 0, time.UTC),
	}
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Fatalf("got %+v, %v", got, err)
	}
}

func TestEscapesAreReadAsEncodingJSONReadsThem(t *testing.T) {
	piece := rapid.SampledFrom([]string{`\"`, `\\`, `\/`, `\b`, `\f`, `\n`, `\r`, `\t`, `\u0000`, `\u00E9`, `\ufffd`, `\uD83E\udd86`, "u", "é", "d800"})
	rapid.Check(t, func(t *rapid.T) {
		quoted := []byte(`"` + strings.Join(rapid.SliceOf(piece).Draw(t, "pieces"), "") + `"`)
		var want string
		testkit.Must(t, json.Unmarshal(quoted, &want))
		if got, err := parseBytes(quoted); err != nil || got == nil || string(got) != want {
			t.Fatalf("%s: got %q, %v", quoted, got, err)
		}
	})
}

func TestAnRpkRecordThatOnlyLooksDamagedIsRead(t *testing.T) {
	got, err := ParseJSON([]byte(`{"topic":"t","value":"\\ufffd ` + "\ufffd" + `","timestamp":-1,"partition":0,"offset":0}`))
	if err != nil || string(got.Value) != `\ufffd `+"\ufffd" || !got.EventTime.IsZero() {
		t.Fatalf("got %+v, %v", got, err)
	}
}

func TestJSONThatWouldLoseDataIsRefusedWithItsCause(t *testing.T) {
	for line, want := range map[string]string{
		`{"value":"a"`:                                        "bad JSON",
		`{"value":"a"}{"value":"b"}`:                          "bad JSON",
		`[{"value":"a"}]`:                                     "not a JSON object",
		"{\"value\":\"caf\xe9\"}":                             "not UTF-8",
		`{"value":"\ud800"}`:                                  "half of a character",
		`{"value":"\ud800\u0041"}`:                            "half of a character",
		`{"value":"\udc00"}`:                                  "half of a character",
		`{ }`:                                                 `no "value"`,
		`{"id":1,"value":"a"}`:                                `"id": unknown field`,
		`{"key":"a"}`:                                         `no "value"`,
		`{"value":"a","value":"b"}`:                           "twice",
		`{"value":"a","value_base64":"Yg=="}`:                 "not both",
		`{"value_base64":"*"}`:                                "base64",
		`{"value":"a","headers":"x"}`:                         `"headers"`,
		`{"value":"a","headers":[1]}`:                         "header 1",
		`{"value":"a","headers":["x"]}`:                       "a name and no value",
		`{"value":"a","headers":["x","y",1,2]}`:               "must be a string",
		`{"value":"a","payload":"b"}`:                         "not both",
		`{"value":"a","ts":1798192800000,"event_time":"-1h"}`: "not both",
		`{"value":"a","event_time":"@1798192800","append_time":""}`:           "epoch seconds",
		`{"topic":"t","value_size":3,"timestamp":1798192800000,"offset":0}`:   "--meta-only",
		`{"topic":"t","value":"\ufffd","timestamp":1798192800000,"offset":0}`: "damaged",
		`{"value":"a","headers":[{"value":"x"}]}`:                             "no key",
		`{"value":"a","event_time":1798192800}`:                               "no unit",
		`{"value":"a","event_time":"01/02/2026"}`:                             "ambiguous",
		`{"value":"a","partition":-1}`:                                        "not a partition",
	} {
		if _, err := ParseJSON([]byte(line)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", line, err, want)
		}
	}
}

func TestATemplatePrintsEveryPart(t *testing.T) {
	encode, err := ParseTemplate(`%t/%p@%o\t%k=%v%s[%h] %e %T %a 100%% \\n\d\0\n`)
	testkit.Must(t, err)
	want := "orders/2@7\tk=<é>\n<é>\n[a=1,a=\xff] 2026-12-25T10:00:00.120Z 1798192800120 2026-12-25T10:00:01.000Z 100% \\n\\d\x00\n"
	if got := string(encode(nil, &sample)); got != want {
		t.Fatalf("got %q", got)
	}
}

func TestABadTemplateIsRefusedWithTheVerbs(t *testing.T) {
	for _, template := range []string{"", "json", "%z", "%v %"} {
		if _, err := ParseTemplate(template); err == nil || !strings.Contains(err.Error(), Verbs) {
			t.Errorf("%q: got %v", template, err)
		}
	}
}
