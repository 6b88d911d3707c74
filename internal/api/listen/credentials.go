package listen

import (
	"crypto/tls"
	"net"

	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
)

// Credentials shows a gRPC server's handlers the TLS state that a Port has established, as a credentials.TLSInfo.
func Credentials() credentials.TransportCredentials { return established{insecure.NewCredentials()} }

type established struct {
	credentials.TransportCredentials
}

func (e established) ServerHandshake(conn net.Conn) (net.Conn, credentials.AuthInfo, error) {
	secured, ok := conn.(*tls.Conn)
	if !ok {
		return e.TransportCredentials.ServerHandshake(conn)
	}
	info := credentials.TLSInfo{State: secured.ConnectionState()}
	info.SecurityLevel = credentials.PrivacyAndIntegrity
	return conn, info, nil
}

func (e established) Clone() credentials.TransportCredentials { return e }
