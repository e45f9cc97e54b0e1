package wire

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"net"
	"strconv"
	"time"

	"github.com/hashicorp/yamux"
)

// handshakeTimeout is for a pod that is short of CPU.
const handshakeTimeout = 20 * time.Second

// Client is a front's end of a connection, and Server a pod's. Each proves its
// own key with TLS 1.3 and accepts only the peer's. They close conn if that fails.
func Client(ctx context.Context, conn net.Conn, own ed25519.PrivateKey, peer ed25519.PublicKey) (*yamux.Session, error) {
	return open(ctx, conn, own, peer, tls.Client, yamux.Client)
}

// Server is the pod's end of Client.
func Server(ctx context.Context, conn net.Conn, own ed25519.PrivateKey, peer ed25519.PublicKey) (*yamux.Session, error) {
	return open(ctx, conn, own, peer, tls.Server, yamux.Server)
}

func open(
	ctx context.Context, conn net.Conn, own ed25519.PrivateKey, peer ed25519.PublicKey,
	secure func(net.Conn, *tls.Config) *tls.Conn, multiplex func(io.ReadWriteCloser, *yamux.Config) (*yamux.Session, error),
) (*yamux.Session, error) {
	ctx, cancel := context.WithTimeout(ctx, handshakeTimeout)
	defer cancel()
	certificate, err := x509.CreateCertificate(rand.Reader, &x509.Certificate{}, &x509.Certificate{}, own.Public(), own)
	secured := secure(conn, &tls.Config{
		MinVersion:   tls.VersionTLS13,
		NextProtos:   []string{"glassroom/" + strconv.Itoa(Version)},
		Certificates: []tls.Certificate{{Certificate: [][]byte{certificate}, PrivateKey: own}},
		// There is no authority: the key itself is checked.
		InsecureSkipVerify: true, ClientAuth: tls.RequireAnyClientCert, SessionTicketsDisabled: true,
		VerifyConnection: func(state tls.ConnectionState) error {
			if len(state.PeerCertificates) == 0 || !peer.Equal(state.PeerCertificates[0].PublicKey) {
				return errors.New("the peer has another key than the one expected")
			}
			return nil
		},
	})
	if err == nil {
		err = secured.HandshakeContext(ctx)
	}
	if err != nil {
		conn.Close()
		return nil, err
	}
	// A peer whose node is lost is given up within the sum of these two times.
	config := yamux.DefaultConfig()
	config.KeepAliveInterval, config.ConnectionWriteTimeout = 3*time.Second, 10*time.Second
	config.StreamCloseTimeout = 0 // a slow client must still get the end of its answer
	config.LogOutput = io.Discard
	return multiplex(secured, config)
}
