package recordtext

import (
	"bytes"
	"strings"
	"testing"

	"github.com/millpond-log/millpond/cmd/client/internal/input"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/testkit/costly"
)

func BenchmarkTenfold(b *testing.B) {
	object := func(name string, usual int, textOf func(size int) string) {
		costly.Tenfold(b, name, usual, func(size int) func() {
			text := textOf(size)
			return func() {
				split, err := input.NewObjects(strings.NewReader(text), len(text)).Next()
				testkit.Must(b, err)
				_, err = ParseJSON(split)
				testkit.Must(b, err)
			}
		})
	}
	object("JSON with escapes", 10_000, func(n int) string { return `{"value":"` + strings.Repeat(`caf\u00e9 `, n) + `"}` })
	object("JSON with headers", 1000, func(n int) string {
		return `{"value":"","headers":[` + strings.Repeat(`{"key":"k","value":"v"},`, n) + `{"key":"k"}]}`
	})
	object("nested JSON", 900, func(n int) string { return `{"value":` + strings.Repeat("[", n) + strings.Repeat("]", n) + `}` })
	costly.Tenfold(b, "a key of brackets", 10_000, func(n int) func() {
		line := append(bytes.Repeat([]byte(`("a")`), n), ":value"...)
		return func() {
			_, _, err := CutKey(line, []byte(":"))
			testkit.Must(b, err)
		}
	})
}
