package broker

import (
	"strings"
	"testing"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/security/credential"
	"github.com/millpond-log/millpond/internal/testkit"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
)

// An older broker would ignore a denial, and takes every user to have both verifiers.
func TestBesideAnOlderBrokerGrantsWorkAndWhatItCannotEnforceIsRefused(t *testing.T) {
	t.Parallel()
	const password = "a long password"
	ctx, n := testkit.Context(t), restartBesideOldBroker(t, start(t, Config{}))
	c, services := connect(t, client.Config{}, n), n.member.Load().grpc
	testkit.Must(t, c.CreateUser(ctx, "ada", password), c.Grant(ctx, "ada", client.ACL{Permission: client.PermissionRead, Kind: client.ResourceTopic, Name: "t"}))

	denial := []*api.AclBinding{{Principal: "User:*", Host: "*", Kind: api.ResourceKind_RESOURCE_KIND_TOPIC, Name: "t", Operation: api.AclOperation_ACL_OPERATION_ALL, Deny: true}}
	verifiers, err := credential.New(password)
	testkit.Must(t, err)
	restore := &api.Restore{Id: 1, WholeCluster: true, AsOfMs: 1}
	_, created := services.CreateAcls(ctx, &api.CreateAclsRequest{Bindings: denial})
	_, deleted := services.DeleteAcls(ctx, &api.DeleteAclsRequest{Filters: []*api.AclFilter{{}}})
	_, altered := services.AlterCredential(ctx, &api.AlterCredentialRequest{Credential: &api.Credential{User: "ada", Mechanism: credential.SHA256}, Remove: true})
	_, restoredDenial := services.FinishRestore(ctx, &api.FinishRestoreRequest{Restore: restore, Bindings: denial})
	_, restoredUser := services.FinishRestore(ctx, &api.FinishRestoreRequest{Restore: restore, Users: []*api.User{{Name: "bob", Verifiers: verifiers[1:]}}})
	for i, err := range []error{created, deleted, altered, restoredDenial, restoredUser} {
		if err == nil || !strings.Contains(err.Error(), "needs feature level 2") {
			t.Errorf("request %d got %v", i, err)
		}
	}
	if described, err := services.DescribeAcls(ctx, &api.DescribeAclsRequest{}); err != nil || len(described.GetGranted()) != 2 || len(described.GetBindings()) != 0 {
		t.Errorf("the ACLs are %v, %v", described, err)
	}
	testkit.Must(t, c.DeleteUser(ctx, "ada"))
}
