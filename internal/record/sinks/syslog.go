package sinks

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/url"
	"os"
	"strings"
	"syscall"
	"time"

	"github.com/glassroom-sandbox/glassroom/audit"
	"github.com/glassroom-sandbox/glassroom/internal/record/chain"
)

// severity is one level in the numbering of each protocol.
type severity struct {
	name         string
	syslog, otlp int
}

func (e *entry) severity() severity {
	switch {
	case e.Verdict == audit.Breach:
		return severity{"FATAL", 2, 21}
	case e.Kind == audit.Alert, e.Kind == audit.Loss:
		return severity{"ERROR", 3, 17}
	case e.Verdict == audit.Blocked, e.Kind == audit.Limit:
		return severity{"WARN", 4, 13}
	}
	return severity{"INFO", 6, 9}
}

const (
	facilityUser = 1
	// maxMessage leaves room for the header within rsyslog's default of 8 KiB.
	maxMessage = 7 << 10
	// Syslog has no receipts. These are how long a sign of trouble may take.
	streamWait   = time.Second
	datagramWait = 20 * time.Millisecond
)

// syslog makes a connection for each batch, since its clean end is the only
// receipt to be had.
type syslog struct {
	config          Config
	scheme, address string
}

func newSyslog(config Config, sink Sink) *syslog {
	u, err := url.Parse(cmp.Or(sink.URL, "unix:///dev/log"))
	switch {
	case err != nil:
		return &syslog{} // every dial fails, and says so
	case u.Scheme == "unix":
		return &syslog{config, u.Scheme, u.Path}
	case u.Scheme == "tls":
		return &syslog{config, u.Scheme, net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), "6514"))}
	}
	return &syslog{config, u.Scheme, net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), "514"))}
}

func (s *syslog) close() {}

func (s *syslog) dial(ctx context.Context) (conn net.Conn, stream bool, err error) {
	var dialer net.Dialer
	switch s.scheme {
	case "tls":
		conn, err = (&tls.Dialer{Config: s.config.tls()}).DialContext(ctx, "tcp", s.address)
		return conn, true, err
	case "unix":
		if conn, err = dialer.DialContext(ctx, "unixgram", s.address); !errors.Is(err, syscall.EPROTOTYPE) {
			return conn, false, err
		}
	}
	conn, err = dialer.DialContext(ctx, s.scheme, s.address)
	return conn, s.scheme != "udp", err
}

func (s *syslog) send(ctx context.Context, batch []entry) error {
	conn, stream, err := s.dial(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	for i := range batch {
		message := s.format(&batch[i])
		if stream && s.scheme == "unix" {
			message += "\n"
		} else if stream {
			message = fmt.Sprint(len(message), " ", message) // RFC 6587's octet counting
		}
		if _, err := io.WriteString(conn, message); err != nil {
			return cmp.Or(ctx.Err(), err)
		}
	}
	// A reset or an ICMP error shows in a read.
	wait := datagramWait
	if half, ok := conn.(interface{ CloseWrite() error }); ok && stream {
		wait, err = streamWait, half.CloseWrite()
	}
	if err == nil {
		err = conn.SetReadDeadline(time.Now().Add(wait))
	}
	if err == nil {
		_, err = conn.Read(make([]byte, 1))
	}
	if err == nil || errors.Is(err, io.EOF) || errors.Is(err, os.ErrDeadlineExceeded) {
		return nil
	}
	return cmp.Or(ctx.Err(), err)
}

// format writes RFC 5424, or for the host's own socket the older form that
// journald and every other local daemon reads.
func (s *syslog) format(e *entry) string {
	priority := facilityUser<<3 | e.severity().syslog
	if s.scheme == "unix" {
		return fmt.Sprintf("<%d>%s glassroom: %s", priority, e.Time.Local().Format(time.Stamp), shorten(e))
	}
	return fmt.Sprintf("<%d>1 %s %s glassroom %s %s - %s", priority, e.Time.UTC().Format("2006-01-02T15:04:05.000000Z"),
		headerField(s.config.Hostname), headerField(e.Run), headerField(string(e.Kind)), shorten(e))
}

func headerField(s string) string {
	if s == "" || strings.ContainsFunc(s, func(r rune) bool { return r <= ' ' || r > '~' }) {
		return "-"
	}
	return s
}

// shorten keeps a long event whole JSON, which a daemon's cut would not.
func shorten(e *entry) []byte {
	if len(e.line) <= maxMessage {
		return e.line
	}
	return e.summary()
}

// summary is the event without its long parts.
func (e *entry) summary() []byte {
	short, _ := json.Marshal(audit.Event{
		V: e.V, Seq: e.Seq, Time: e.Time, Run: e.Run, Kind: e.Kind, Op: e.Op, Verdict: e.Verdict, Rule: e.Rule, PID: e.PID, Count: e.Count,
		Target: fmt.Sprintf("%.300s", e.Target), Reason: fmt.Sprintf("%.100s", e.Reason), Truncated: true, Prev: e.Prev,
	})
	return chain.AppendInert(nil, short)
}
