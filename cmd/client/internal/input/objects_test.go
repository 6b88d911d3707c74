package input

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"pgregory.net/rapid"
)

func TestAnyObjectsAreSplitAsTheyWereJoined(t *testing.T) {
	text := rapid.StringOf(rapid.SampledFrom([]rune("{}[]\",:\\\n aé")))
	rapid.Check(t, func(t *rapid.T) {
		indent := rapid.SampledFrom([]string{"", "  ", "\t"}).Draw(t, "indent")
		var want []string
		for _, value := range rapid.SliceOf(rapid.MapOfN(text, rapid.SliceOfN(rapid.MapOfN(text, text, 0, 2), 0, 2), 0, 2)).Draw(t, "values") {
			object, _ := json.Marshal(value)
			if indent != "" {
				object, _ = json.MarshalIndent(value, "", indent)
			}
			want = append(want, string(object))
		}
		space := rapid.SampledFrom([]string{"", " ", "\n", "\r\n"}).Draw(t, "space")
		for _, joined := range []string{strings.Join(want, space), "[" + strings.Join(want, ","+space) + space + "]"} {
			for _, r := range []io.Reader{strings.NewReader(joined), iotest.OneByteReader(strings.NewReader(joined))} {
				if got, err := readAll(NewObjects(r, 1<<20)); err != nil || !slices.Equal(got, want) {
					t.Fatalf("%q: got %q, %v", joined, got, err)
				}
			}
		}
	})
}

func TestAPlaceCountsRecordsOnlyWhereItsLineIsNoPlaceToResume(t *testing.T) {
	objects := NewObjects(strings.NewReader("{\n}\n\n{} {}\n[\n{}]\n{}"), 100)
	var got []string
	for text, err := objects.Next(); err == nil; text, err = objects.Next() {
		got = append(got, fmt.Sprint(len(text), objects.Place()))
	}
	if want := []string{"3 {1 0}", "0 {3 0}", "2 {4 0}", "2 {4 3}", "2 {6 4}", "2 {7 0}"}; !slices.Equal(got, want) {
		t.Fatalf("got %q", got)
	}
}

func TestWhatIsNotObjectsIsRefusedWithItsCause(t *testing.T) {
	for text, want := range map[string]string{
		"// exported\n{}": `"// exported" is not an object`,
		`["a"]`:           "not an object",
		"[[{}]]":          "not an object",
		"{},{}":           "not an object",
		"[{},]":           "not an object",
		"{}]":             "not an object",
		"[{} {}]":         "needs a comma",
		"[":               "ends inside an array",
		"[{}":             "ends inside an array",
		`{"a":"}`:         "ends inside this object",
	} {
		if _, err := readAll(NewObjects(strings.NewReader(text), 100)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}

func TestATornObjectDoesNotSwallowALivePipe(t *testing.T) {
	const whole = `{"key":"a\\","value":[1,{"b":2}]}`
	for n := 1; n < len(whole); n++ {
		pipe := io.MultiReader(strings.NewReader(whole[:n]+"\n"+whole+"\n"+whole+"\n"), failOnRead{t})
		if got, err := NewObjects(pipe, 1000).Next(); err != nil || json.Valid(got) {
			t.Errorf("%s: got %q, %v", whole[:n], got, err)
		}
	}
}

func TestTheLimitIsOnAnObjectAndNotOnItsArray(t *testing.T) {
	got, err := readAll(NewObjects(strings.NewReader("["+strings.Repeat(`{"a":1},`, bufferBytes)+`{"a":12}]`), len(`{"a":1}`)))
	if len(got) != bufferBytes || !errors.Is(err, ErrTooLong) {
		t.Fatalf("got %d objects, then %v", len(got), err)
	}

	const limit = 1 << 20
	src := &endless{}
	_, err = NewObjects(io.MultiReader(bytes.NewBufferString(`[{"value":"`), src), limit).Next()
	if !errors.Is(err, ErrTooLong) || src.readBytes > limit+2*bufferBytes {
		t.Fatalf("got %v after %d bytes", err, src.readBytes)
	}
}
