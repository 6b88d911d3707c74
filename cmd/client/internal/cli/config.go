package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/pflag"

	"github.com/millpond-log/millpond/client"
)

// configScope holds the flags that say whose settings are meant.
type configScope struct {
	broker option[int32]
	group  option[string]
}

func (s *configScope) bind(flags *pflag.FlagSet) {
	s.broker.bind(flags, "broker-id", "", "the settings of the broker with this `ID`, in place of the cluster's", positiveCount)
	s.group.bind(flags, "group", "g", "the settings of the consumer group with this `NAME`, in place of the cluster's", func(name string) (string, error) {
		if name == "" { // such as a shell's unset variable, which must not reach the whole cluster
			return "", errors.New("give a group's name")
		}
		return name, nil
	})
}

func (s *configScope) scope() (client.ConfigScope, error) {
	if s.broker.given && s.group.given {
		return client.ConfigScope{}, misuse("give --broker-id or --group, and not both")
	}
	return client.ConfigScope{Broker: s.broker.value, Group: s.group.value}, nil
}

type configList struct{ configScope }

func (c *configList) run(ctx context.Context, e *env, _ []string) error {
	scope, err := c.scope()
	if err != nil {
		return err
	}
	entries, err := await(ctx, e, e.client.DescribeConfig, scope)
	if err != nil {
		return err
	}
	return e.print(configEntries(listOf(entries, func(entry client.ConfigEntry) configEntry { return configEntry(entry) })))
}

type configEntry struct {
	Key           string              `json:"key"`
	Value         string              `json:"value"`
	Source        client.ConfigSource `json:"source"`
	Documentation string              `json:"documentation"`
}

type configEntries []configEntry

func (r configEntries) writeText(w io.Writer) {
	fmt.Fprintln(w, "KEY\tVALUE\tSOURCE")
	for _, entry := range r {
		fmt.Fprintf(w, "%s\t%s\t%s\n", entry.Key, printable(entry.Value), entry.Source)
	}
}

// configChange asks nothing, since no change of these settings removes a record.
type configChange struct {
	configScope
	unset, dryRun bool
}

func (c *configChange) bind(flags *pflag.FlagSet) {
	c.configScope.bind(flags)
	flags.BoolVar(&c.dryRun, "dry-run", false, "show what would happen, and change nothing")
}

func (c *configChange) run(ctx context.Context, e *env, args []string) error {
	scope, err := c.scope()
	if err != nil {
		return err
	}
	change := client.ConfigChange{Scope: scope, Config: map[string]string{}, DryRun: c.dryRun}
	for _, arg := range args {
		key, value, hasValue := strings.Cut(arg, "=")
		_, twice := change.Config[key]
		switch {
		case c.unset && hasValue:
			return misuse("give only the key, not %q", arg)
		case !c.unset && value == "":
			return misuse("write %q as key=value; 'client cluster config unset' returns a key to its default", arg)
		case twice:
			return misuse("%s is given twice", printable(key))
		}
		change.Config[key] = value
	}
	result, err := await(ctx, e, e.client.AlterConfig, change)
	if err != nil {
		return err
	}
	return e.print(changedConfig{stage: stage{c.dryRun}, Settings: listOf(result.Entries, func(entry client.ConfigEntry) changedSetting {
		return changedSetting{configEntry(entry), result.TopicsKeeping[entry.Key]}
	})})
}

type changedSetting struct {
	configEntry
	TopicsKeeping int32 `json:"topics_keeping"`
}

type changedConfig struct {
	Settings []changedSetting `json:"settings"`
	stage
}

func (r changedConfig) writeText(w io.Writer) {
	kept := false
	for _, s := range r.Settings {
		fmt.Fprintf(w, "%s %s to %s (source: %s).\n", r.verb("set", "Set"), s.Key, printable(s.Value), s.Source)
		if s.TopicsKeeping > 0 {
			kept = true
			fmt.Fprintf(w, "The earlier value stays in force in %s, since this one could remove records.\n", plural(int(s.TopicsKeeping), "existing topic"))
		}
	}
	if kept {
		fmt.Fprintln(w, "A topic follows the default once its own key is reset, as in 'client topic alter NAME -c retention.ms='.")
		fmt.Fprintln(w, "That removes what the new value does not keep. Kafka's --delete-config does the same, without asking.")
	}
}
