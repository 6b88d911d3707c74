package brokercmd

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/millpond-log/millpond/internal/textio"
)

const (
	envPrefix      = "MILLPOND_"
	maxConfigBytes = 1 << 20
)

// settable lists the flags that the environment or a file may set.
func settable(flags *pflag.FlagSet) []string {
	var names []string
	flags.VisitAll(func(f *pflag.Flag) {
		if !f.Hidden && f.Name != "help" {
			names = append(names, f.Name)
		}
	})
	return names
}

// applyEnv sets each flag that is not on the command line from its variable:
// --log-level from MILLPOND_LOG_LEVEL. An empty variable counts as unset.
func applyEnv(cmd *cobra.Command, _ []string) error {
	flags := cmd.Flags()
	for _, name := range settable(flags) {
		variable := envPrefix + strings.ToUpper(strings.ReplaceAll(name, "-", "_"))
		value := os.Getenv(variable)
		if value == "" || flags.Changed(name) {
			continue
		}
		if err := flags.Set(name, value); err != nil {
			return fmt.Errorf("%s: %w", variable, err)
		}
	}
	return nil
}

// applyFile sets each flag that is still unset from a file of "key = value" lines.
func applyFile(flags *pflag.FlagSet, path string) error {
	data, err := textio.ReadFile(path, maxConfigBytes)
	if err != nil {
		return fmt.Errorf("read the config file: %w", err)
	}
	// Were a lone CR not a line end, a first comment could hide every setting.
	text := strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(data))
	known := slices.DeleteFunc(settable(flags), func(name string) bool { return name == "config" })
	seen := make(map[string]bool)
	for i, line := range strings.Split(text, "\n") {
		line = strings.TrimSpace(line)
		if line == "" || strings.HasPrefix(line, "#") {
			continue
		}
		key, value, err := parseSetting(line)
		switch {
		case err != nil:
		case !slices.Contains(known, key):
			err = fmt.Errorf("unknown key %q; the nearest is %q", key, textio.Nearest(key, known))
		case seen[key]:
			err = fmt.Errorf("%q is set twice", key)
		case !flags.Changed(key):
			err = flags.Set(key, value)
		}
		if err != nil {
			return fmt.Errorf("%s:%d: %w", path, i+1, err)
		}
		seen[key] = true
	}
	return nil
}

func parseSetting(line string) (key, value string, err error) {
	key, value, ok := strings.Cut(line, "=")
	if !ok {
		return "", "", fmt.Errorf("want 'key = value', got %q", line)
	}
	key, value = strings.TrimSpace(key), strings.TrimSpace(value)
	if strings.HasPrefix(value, `"`) {
		unquoted, err := strconv.Unquote(value)
		if err != nil {
			return "", "", fmt.Errorf("the value of %q is not one quoted string: %s", key, value)
		}
		return key, unquoted, nil
	}
	return key, value, checkUnquoted(value)
}

// checkUnquoted refuses what a shell or another file format would give a meaning.
// Taken as it is, it could put the data in a directory named after a comment.
func checkUnquoted(value string) error {
	first, _ := utf8.DecodeRuneInString(value)
	switch {
	case comment.MatchString(value):
		return errors.New("a comment needs a line of its own that starts with '#', and a value with '#', ' ;' or ' //' needs double quotes")
	case strings.ContainsRune("'`‘’“”„", first):
		return fmt.Errorf(`only straight double quotes (") can enclose a value, not %c`, first)
	case first == '~' || strings.Contains(value, "$"):
		return fmt.Errorf("~ and $ are not expanded in %q; write the value in full, or put it in double quotes to mean just that", value)
	}
	return nil
}

var comment = regexp.MustCompile(`#|(^|\s);|\s//`)
