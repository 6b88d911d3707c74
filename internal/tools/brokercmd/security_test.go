package brokercmd

import (
	"encoding/json"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/millpond-log/millpond/broker"
	"github.com/millpond-log/millpond/internal/security/certs"
	"github.com/millpond-log/millpond/internal/testkit"
)

func makeCerts(t *testing.T, dir string, wantCode int, wantOutput string, args ...string) {
	t.Helper()
	var out strings.Builder
	if code := run(t.Context(), nil, append([]string{"certs", "--dir", dir}, args...), &out, &out); code != wantCode || !strings.Contains(out.String(), wantOutput) {
		t.Fatalf("%q: exit %d with %q, want exit %d with %q", args, code, &out, wantCode, wantOutput)
	}
}

// changesIn returns a function that checks which files are new or different since it was last called.
func changesIn(t *testing.T, dir string) func(want string) {
	before := map[string]string{}
	return func(want string) {
		t.Helper()
		entries, _ := os.ReadDir(dir)
		changed := map[string]string{}
		for _, entry := range entries {
			data, err := os.ReadFile(filepath.Join(dir, entry.Name()))
			testkit.Must(t, err)
			if info, _ := entry.Info(); strings.HasSuffix(entry.Name(), ".key") && info.Mode() != 0o600 {
				t.Errorf("%s has mode %v", entry.Name(), info.Mode())
			}
			if before[entry.Name()] != string(data) {
				changed[entry.Name()] = string(data)
			}
		}
		maps.Copy(before, changed)
		if got := strings.Join(slices.Sorted(maps.Keys(changed)), " "); got != want {
			t.Errorf("changed %q, want %q", got, want)
		}
	}
}

func TestCertsReusesItsCAAndReplacesOnlyOnRequest(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "my certs")
	wantChanged := changesIn(t, dir)
	makeCerts(t, dir, 0, "/my certs/host1.key' --id 1 --peers '1=host1:7420,2=[fd00::2]:7420'", "Host1,10.0.0.1", "fd00::2")
	wantChanged("admin.crt admin.key ca.crt ca.key fd00::2.crt fd00::2.key host1.crt host1.key")
	makeCerts(t, dir, 1, "give --renew", "host3", "host1")
	wantChanged("")
	makeCerts(t, dir, 0, "--join", "host3")
	wantChanged("host3.crt host3.key")
	makeCerts(t, dir, 0, "Replaced", "--renew", "host1,10.0.0.1")
	wantChanged("host1.crt host1.key")
	makeCerts(t, dir, 0, "Replaced", "--renew-admin")
	wantChanged("admin.crt admin.key")

	d := certs.Directory(dir)
	for name, hosts := range map[string][]string{"host1": {"host1", "10.0.0.1"}, "fd00::2": {"fd00::2"}, "host3": {"host3", "127.0.0.1"}} {
		if _, err := certs.Open(certs.Files{Cert: d.Cert(name), Key: d.Key(name), CA: d.Cert("ca")}, hosts, slog.Default()); err != nil {
			t.Error(err)
		}
	}
	for _, c := range []struct{ removed, want string }{{d.Key("ca"), "needs both ca.crt and ca.key"}, {d.Cert("ca"), "an admin certificate and no CA"}} {
		testkit.Must(t, os.Remove(c.removed))
		makeCerts(t, dir, 1, c.want, "host4")
		wantChanged("")
	}
}

func TestCertsRefusesWhatIsNotAHost(t *testing.T) {
	parent := t.TempDir()
	dir := filepath.Join(parent, "certs")
	for host, want := range map[string]string{
		"../up": "neither", "a/b": "neither", "..": "neither", "": "neither", "a,": "neither", "two words": "neither", "a\nb": "neither",
		"fe80::1%/../x": "neither", strings.Repeat("a.", 130) + "a": "neither",
		"a:7420": "has a port", "0.0.0.0": "wildcard", "CA": "would take the files ca.crt", "admin": "would take", "GOOD.": "given twice",
	} {
		makeCerts(t, dir, 2, want, "good", host)
	}
	makeCerts(t, dir, 2, "name the host")
	if entries, _ := os.ReadDir(parent); len(entries) > 0 {
		t.Errorf("a refused command wrote %v", entries)
	}
}

func TestUnsafeOrContradictoryListenersAreRefused(t *testing.T) {
	start := func(config broker.Config) (Node, error) {
		node, err := broker.Start(config)
		if err == nil {
			_ = node.Close()
			err = errNoStart
		}
		return nil, err
	}
	for flags, want := range map[string]string{
		"--listen :0 --advertise localhost:1":            "--listen :0 is refused: it is not a loopback address",
		"--kafka-listen 0.0.0.0:0":                       "--kafka-listen 0.0.0.0:0 is refused",
		"--http-listen :0":                               "--http-listen :0 is refused",
		"--pprof-listen :0":                              "--pprof-listen :0 is refused",
		"--tls-cert a --tls-key b":                       "needs all three",
		"--tls-cert a --tls-key b --tls-ca c --insecure": "--insecure is for a broker without TLS",
	} {
		var out strings.Builder
		args := append([]string{"serve", "--dir", t.TempDir(), "--listen", "127.0.0.1:0"}, strings.Fields(flags)...)
		if code := run(t.Context(), start, args, &out, &out); code != 1 || !strings.Contains(out.String(), want) {
			t.Errorf("%s: exit %d with %q, want exit 1 with %q", flags, code, &out, want)
		}
	}
}

func TestSecurityAndLogSettingsComeFromVariablesAndTheFile(t *testing.T) {
	t.Setenv("MILLPOND_TLS_CERT", "a")
	t.Setenv("MILLPOND_LOG_FORMAT", "json")
	config, code, stderr := runUntilStart(t, "serve", "--config", writeFile(t, "node.conf", "tls-key = b\ntls-ca = c\ninsecure = true"))
	if config == nil || config.TLSCert != "a" || config.TLSKey != "b" || config.TLSCA != "c" || !config.Insecure {
		t.Errorf("config = %+v", config)
	}
	var line struct{ Level, Error string }
	if err := json.Unmarshal([]byte(stderr), &line); err != nil || code != 1 || line.Level != "ERROR" || line.Error != errNoStart.Error() {
		t.Errorf("exit %d with %q (%v), want exit 1 with the failure in JSON", code, stderr, err)
	}
	wantMisuse(t, "text and json", "serve", "--log-format", "xml")
}
