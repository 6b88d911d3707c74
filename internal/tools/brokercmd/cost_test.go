package brokercmd

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/spf13/pflag"

	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/testkit/costly"
)

func BenchmarkTenfold(b *testing.B) {
	path := filepath.Join(b.TempDir(), "broker.conf")
	costly.Tenfold(b, "config file", 200, func(lines int) func() {
		testkit.Must(b, os.WriteFile(path, []byte(strings.Repeat("# a comment on the setting below\r\n", lines)), 0o600))
		return func() { testkit.Must(b, applyFile(new(pflag.FlagSet), path)) }
	})
}
