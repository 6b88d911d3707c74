package cli

import (
	"encoding/json"
	"go/ast"
	"go/parser"
	"go/token"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/millpond-log/millpond/cmd/client/internal/console"
	"github.com/millpond-log/millpond/internal/testkit"
)

const repository = "../../../.."

// failsAs checks that every line of standard error is a JSON object, and that the last, and no other, is the failure.
func (j *job) failsAs(code int, word, says string) (notes int) {
	j.t.Helper()
	lines := slices.Collect(strings.Lines(j.exits(code).stderr.String()))
	var object map[string]string
	for i, line := range lines {
		object = nil
		if err := json.Unmarshal([]byte(line), &object); err != nil || (object["error"] != "") != (i == len(lines)-1) {
			j.t.Fatalf("%s: line %d of stderr is %q (%v)", j.line, i+1, line, err)
		}
	}
	if object["error"] != word || !strings.Contains(object["message"], says) {
		j.t.Fatalf("%s: it failed with %q, want %q saying %q", j.line, object, word, says)
	}
	return len(lines) - 1
}

func TestWithJSONAFailureIsAnObjectWithAStableWord(t *testing.T) {
	s := newShell(t)
	s.fill("t", 3)
	s.run("topic describe absent --json").failsAs(ExitFailure, "not_found", `"absent"`)
	s.run("group describe absent --json").failsAs(ExitFailure, "not_found", `"absent"`)
	s.run("pipeline describe absent --json").failsAs(ExitFailure, "not_found", `"absent"`)
	s.run("produce t --json", filepath.Join(t.TempDir(), "absent")).failsAs(ExitFailure, "not_found", "absent")
	s.run("topic create t --json").failsAs(ExitFailure, "exists", `"t"`)
	s.run("topic create u -c nonsense=1 --json").failsAs(ExitFailure, "invalid", "nonsense")
	s.run("consume t --from 9 -e --json").failsAs(ExitFailure, "out_of_range", "past the end")
	s.pipe("{\n", "produce t --input json --json").failsAs(ExitFailure, "invalid", "bad JSON")
	s.stopBroker()
	s.run("cluster status --json --timeout 100ms").failsAs(ExitFailure, "unavailable", "")
}

func TestWithJSONAWrongCommandLineIsAnObjectToo(t *testing.T) {
	s := silentShell(t)
	for line, says := range map[string]string{
		"--json":                          "name a command",
		"--json tropic list":              "tropic",
		"topic create --json":             "NAME is missing",
		"topic list --nonsense --json":    "--nonsense",
		"consume t -n many --json=true":   "many",
		"topic list --json --timeout -1s": "--timeout",
	} {
		s.run(line).failsAs(ExitMisuse, "usage", says)
	}
	s.run("topic list --nonsense -- --json").exits(ExitMisuse, "client: unknown flag")
}

func TestWithJSONWhatCameBeforeAFailureParsesToo(t *testing.T) {
	s := newShell(t)
	s.fill("t", 3)
	for _, j := range []*job{
		s.run("topic delete t --json"),
		s.start(&console.Console{In: strings.NewReader(""), InIsTerminal: true}, "topic delete t --json"),
	} {
		if j.failsAs(ExitFailure, "not_confirmed", "nothing was changed") == 0 {
			t.Errorf("the plan was not shown: %s", &j.stderr)
		}
	}
}

func inspect(t *testing.T, path string, visit func(ast.Node) bool) {
	t.Helper()
	file, err := parser.ParseFile(token.NewFileSet(), path, nil, 0)
	testkit.Must(t, err)
	ast.Inspect(file, visit)
}

func TestEveryErrorOfTheLibrariesHasAWord(t *testing.T) {
	missing := map[string]bool{}
	for _, library := range []string{"client", "backup", "stream"} {
		paths, _ := filepath.Glob(filepath.Join(repository, library, "*.go"))
		for _, path := range paths {
			inspect(t, path, func(node ast.Node) bool {
				if spec, ok := node.(*ast.ValueSpec); ok && strings.HasPrefix(spec.Names[0].Name, "Err") {
					missing[library+"."+spec.Names[0].Name] = true
				}
				return true
			})
		}
	}
	if !missing["client.ErrUnknownTopic"] {
		t.Fatal("the libraries' errors were not found")
	}
	inspect(t, "failure.go", func(node ast.Node) bool {
		if selector, ok := node.(*ast.SelectorExpr); ok {
			if library, ok := selector.X.(*ast.Ident); ok {
				delete(missing, library.Name+"."+selector.Sel.Name)
			}
		}
		return true
	})
	if len(missing) > 0 {
		t.Errorf("add these to failureKinds: %v", slices.Sorted(maps.Keys(missing)))
	}
}

func TestEveryWordIsDocumented(t *testing.T) {
	page, err := os.ReadFile(filepath.Join(repository, "docs", "cli.md"))
	testkit.Must(t, err)
	for _, kind := range failureKinds {
		if !strings.Contains(string(page), "\n| `"+kind.word+"` |") {
			t.Errorf("docs/cli.md has no row for %q", kind.word)
		}
	}
}
