package kafka

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/security/access"
	"github.com/millpond-log/millpond/internal/security/credential"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
)

// scramMechanisms has each at its number in KIP-554.
var scramMechanisms = []string{1: credential.SHA256, 2: credential.SHA512}

func describeCredentials(ctx context.Context, c *call, request *kmsg.DescribeUserSCRAMCredentialsRequest, response *kmsg.DescribeUserSCRAMCredentialsResponse) {
	var listed *api.ListUsersResponse
	err := denial(c.CheckListAccess(), kerr.ClusterAuthorizationFailed)
	if err == nil {
		listed, err = c.service.Users.ListUsers(ctx, &api.ListUsersRequest{})
	}
	response.ErrorCode, response.ErrorMessage = c.adminError(err)
	infos := map[string][]kmsg.DescribeUserSCRAMCredentialsResponseResultCredentialInfo{}
	for _, has := range listed.GetCredentials() {
		infos[has.GetUser()] = append(infos[has.GetUser()], kmsg.DescribeUserSCRAMCredentialsResponseResultCredentialInfo{
			Mechanism: int8(slices.Index(scramMechanisms, has.GetMechanism())), Iterations: has.GetIterations(),
		})
	}
	asked := findRepeats(request.Users, func(u kmsg.DescribeUserSCRAMCredentialsRequestUser) string { return u.Name })
	users := maps.Keys(asked)
	if len(asked) == 0 {
		users = maps.Keys(infos)
	}
	for _, user := range slices.Sorted(users) {
		result, refusal := kmsg.DescribeUserSCRAMCredentialsResponseResult{User: user}, err
		switch {
		case err != nil:
		case asked[user] > 1:
			refusal = errRepeatedUser
		case infos[user] == nil:
			refusal = refuse(kerr.ResourceNotFound, "user %.100q has no SCRAM credential", user)
		default:
			result.CredentialInfos = infos[user]
		}
		result.ErrorCode, result.ErrorMessage = c.adminError(refusal)
		response.Results = append(response.Results, result)
	}
}

var errRepeatedUser = refuse(kerr.DuplicateResource, "the request names the user more than once")

// alterCredentials takes one change for each user, as Kafka does.
func alterCredentials(ctx context.Context, c *call, request *kmsg.AlterUserSCRAMCredentialsRequest, response *kmsg.AlterUserSCRAMCredentialsResponse) {
	ctx, cancel := context.WithTimeout(ctx, maxRequestTimeout)
	defer cancel()
	var changes []*api.AlterCredentialRequest
	for _, d := range request.Deletions {
		changes = append(changes, &api.AlterCredentialRequest{Credential: credentialOf(d.Name, d.Mechanism, 0), Remove: true})
	}
	for _, u := range request.Upsertions {
		changes = append(changes, &api.AlterCredentialRequest{Credential: credentialOf(u.Name, u.Mechanism, u.Iterations), Salt: u.Salt, SaltedPassword: u.SaltedPassword})
	}
	userOf := func(change *api.AlterCredentialRequest) string { return change.GetCredential().GetUser() }
	// One check covers all, since the caller's own session may end with one of the changes.
	refusal, users := c.checkCluster(access.Alter), findRepeats(changes, userOf)
	for _, change := range distinct(changes, userOf) {
		err := cmp.Or(refusal, checkCredentialChange(change, users[userOf(change)] > 1))
		if err == nil {
			_, err = c.service.Users.AlterCredential(ctx, change)
		}
		result := kmsg.AlterUserSCRAMCredentialsResponseResult{User: userOf(change)}
		result.ErrorCode, result.ErrorMessage = c.adminError(recode(err, kerr.UnacceptableCredential, errcode.Invalid))
		response.Results = append(response.Results, result)
	}
}

// credentialOf leaves the mechanism empty if it is unknown.
func credentialOf(user string, mechanism int8, iterations int32) *api.Credential {
	described := &api.Credential{User: user, Iterations: iterations}
	if mechanism >= 0 && int(mechanism) < len(scramMechanisms) {
		described.Mechanism = scramMechanisms[mechanism]
	}
	return described
}

// checkCredentialChange has the refusals with codes of their own, in Kafka's order.
func checkCredentialChange(change *api.AlterCredentialRequest, repeated bool) error {
	switch {
	case change.GetCredential().GetUser() == "":
		return refuse(kerr.UnacceptableCredential, "the user's name is empty")
	case change.GetCredential().GetMechanism() == "":
		return refuse(kerr.UnsupportedSaslMechanism, "the mechanism is neither %s nor %s", credential.SHA256, credential.SHA512)
	case repeated:
		return errRepeatedUser
	}
	return nil
}
