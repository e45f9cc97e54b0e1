package commands

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strconv"
	"sync"
	"time"

	"github.com/glassroom-sandbox/glassroom/internal/wire/control"
)

// The SDKs' waitForPort, waitForURL and waitForProcess call ss, curl and pgrep. E2B
// installs those in every template, and a build here adds no package.
var (
	waitsForPort = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`^\[ -n "\$\(ss -Htuln sport = :(\d{1,5})\)" \]$`)
	})
	waitsForURL = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`^curl -s -o /dev/null -w "%\{http_code\}" ` +
			`'?(http://(?:localhost|127\.0\.0\.1|0\.0\.0\.0)[:/][^' ]*)'? \| grep -q "(\d{3})"$`)
	})
	waitsForProcess = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^pgrep ('[^']*'|[\w.-]+) > /dev/null$`) })
)

// AwaitReady repeats a template's ready command until it succeeds or ctx ends. output is given each attempt's.
func (d Daemon) AwaitReady(ctx context.Context, command string, output func() io.Writer) error {
	for wait := 20 * time.Millisecond; ; wait = min(2*wait, time.Second) {
		ready, err := d.isReady(ctx, command, output())
		if ready || err != nil && ctx.Err() == nil {
			return err
		}
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(wait):
		}
	}
}

func (d Daemon) isReady(ctx context.Context, command string, output io.Writer) (bool, error) {
	if m := waitsForURL().FindStringSubmatch(command); m != nil {
		return d.answers(ctx, m[1], m[2], output), nil
	}
	if m := waitsForPort().FindStringSubmatch(command); m != nil {
		port, _ := strconv.Atoi(m[1]) // it has only digits
		const listens = `^ *[0-9]+: [0-9A-F]+:%04X 0+:0000 `
		command = fmt.Sprintf(`cat /proc/net/tcp /proc/net/tcp6 /proc/net/udp /proc/net/udp6 2>/dev/null | grep -Eq '`+listens+`'`, port)
	}
	if m := waitsForProcess().FindStringSubmatch(command); m != nil {
		command = `cat /proc/[0-9]*/comm 2>/dev/null | grep -Eq -e ` + m[1]
	}
	code, err := d.Run(ctx, command, output)
	return err == nil && code == 0, err
}

func (d Daemon) answers(ctx context.Context, url, status string, output io.Writer) bool {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		fmt.Fprintln(output, "it is not a URL")
		return false
	}
	if port, _ := strconv.Atoi(req.URL.Port()); control.IsDaemonPort(port) {
		return true // the daemon and its interpreter are up before any command
	}
	req.Close = true // a snapshot may follow
	resp, err := d.Ports.RoundTrip(req)
	if err != nil {
		fmt.Fprintln(output, "nothing answers on that port")
		return false
	}
	resp.Body.Close()
	fmt.Fprintln(output, "the answer has the status", resp.StatusCode)
	return strconv.Itoa(resp.StatusCode) == status
}
