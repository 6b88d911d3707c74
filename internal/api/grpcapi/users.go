package grpcapi

import (
	"context"

	api "github.com/millpond-log/millpond/proto/millpond/v1"
)

func (s *server) CreateUser(ctx context.Context, r *api.CreateUserRequest) (*api.CreateUserResponse, error) {
	return unary(ctx, s, r, (*Services).CreateUser)
}

func (s *server) SetPassword(ctx context.Context, r *api.SetPasswordRequest) (*api.SetPasswordResponse, error) {
	return unary(ctx, s, r, (*Services).SetPassword)
}

func (s *server) DeleteUser(ctx context.Context, r *api.DeleteUserRequest) (*api.DeleteUserResponse, error) {
	return unary(ctx, s, r, (*Services).DeleteUser)
}

func (s *server) ListUsers(ctx context.Context, r *api.ListUsersRequest) (*api.ListUsersResponse, error) {
	return unary(ctx, s, r, (*Services).ListUsers)
}

func (s *server) GrantAcls(ctx context.Context, r *api.GrantAclsRequest) (*api.GrantAclsResponse, error) {
	return unary(ctx, s, r, (*Services).GrantAcls)
}

func (s *server) RevokeAcls(ctx context.Context, r *api.RevokeAclsRequest) (*api.RevokeAclsResponse, error) {
	return unary(ctx, s, r, (*Services).RevokeAcls)
}
