package access

import "github.com/millpond-log/millpond/internal/cluster/topicconfig"

// These are the rules that need more than one permission, for every protocol.

// CheckProduce is Check for a write, whose transactional id may be empty.
func (c *Caller) CheckProduce(topic, transactionalID string) error {
	if err := c.Check(Write, Topic(topic)); err != nil || transactionalID == "" {
		return err
	}
	return c.Check(Write, TransactionalID(transactionalID))
}

// CheckConfigure is Check for creating or altering a topic. To protect a group stops its deletion, so it must not be a stranger's.
func (c *Caller) CheckConfigure(topic string, config map[string]string) error {
	if err := c.Check(Admin, Topic(topic)); err != nil {
		return err
	}
	// The service refuses a value that does not parse.
	parsed, _ := topicconfig.Parse(map[string]string{topicconfig.ProtectGroupsKey: config[topicconfig.ProtectGroupsKey]})
	for _, group := range parsed.ProtectedGroups() {
		if err := c.Check(See, Group(group)); err != nil {
			return err
		}
	}
	return nil
}
