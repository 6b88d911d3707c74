package grpcapi

import (
	"context"

	"github.com/millpond-log/millpond/internal/service"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
)

func (s *server) CreateUser(ctx context.Context, r *api.CreateUserRequest) (*api.CreateUserResponse, error) {
	return unary(ctx, s, r, (*service.Service).CreateUser)
}

func (s *server) SetPassword(ctx context.Context, r *api.SetPasswordRequest) (*api.SetPasswordResponse, error) {
	return unary(ctx, s, r, (*service.Service).SetPassword)
}

func (s *server) DeleteUser(ctx context.Context, r *api.DeleteUserRequest) (*api.DeleteUserResponse, error) {
	return unary(ctx, s, r, (*service.Service).DeleteUser)
}

func (s *server) ListUsers(ctx context.Context, r *api.ListUsersRequest) (*api.ListUsersResponse, error) {
	return unary(ctx, s, r, (*service.Service).ListUsers)
}

func (s *server) GrantAcls(ctx context.Context, r *api.GrantAclsRequest) (*api.GrantAclsResponse, error) {
	return unary(ctx, s, r, (*service.Service).GrantAcls)
}

func (s *server) RevokeAcls(ctx context.Context, r *api.RevokeAclsRequest) (*api.RevokeAclsResponse, error) {
	return unary(ctx, s, r, (*service.Service).RevokeAcls)
}
