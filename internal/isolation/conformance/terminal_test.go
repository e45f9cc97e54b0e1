package conformance

import (
	"io"
	"os"
	"strings"
	"testing"

	"github.com/creack/pty"
	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/testkit/sandboxtest"
)

// inTerminal starts a script on a new terminal, and returns that terminal's two ends.
func inTerminal(h *host, script string, flags ...string) (job *sandboxtest.Job, keyboard, device *os.File) {
	keyboard, device, err := pty.Open()
	h.Must(err)
	h.T.Cleanup(func() { device.Close(); keyboard.Close() })
	h.Must(pty.Setsize(keyboard, &pty.Winsize{Rows: 30, Cols: 100}))
	cmd := h.CLI(append(append([]string{"run"}, flags...), "--", "sh", "-c", script)...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = device, device, device
	cmd.SysProcAttr.Setsid, cmd.SysProcAttr.Setctty = true, true
	job = h.Start(cmd)
	go func() { _, _ = io.Copy(job.Stdout, keyboard) }()
	return job, keyboard, device
}

func TestTerminal(t *testing.T) {
	sandboxtest.Each(t, func(h *host) {
		job, keyboard, device := inTerminal(h, `
			trap 'echo "resized $(stty size)"' WINCH
			trap 'echo interrupted; exit 5' INT
			test -t 0 && test -t 1 && test -t 2 && echo "size $(stty size)" > /dev/tty
			read line; echo "read [$line]"
			while :; do sleep 0.1; done`)
		job.Await("size 30 100")
		_, err := keyboard.WriteString("tyx\x7fped\r")
		h.Must(err)
		job.Await("read [typed]")
		h.Must(pty.Setsize(keyboard, &pty.Winsize{Rows: 50, Cols: 120}))
		job.Await("resized 50 120")
		_, err = keyboard.WriteString("\x03")
		h.Must(err)
		job.Await("interrupted").Await("exited 5").Wait().Exits(5)

		modes, err := unix.IoctlGetTermios(int(device.Fd()), unix.TCGETS)
		h.Must(err)
		if wanted := uint32(unix.ICANON | unix.ECHO | unix.ISIG); modes.Lflag&wanted != wanted || modes.Oflag&unix.OPOST == 0 {
			h.T.Fatalf("the terminal was left raw: %+v", modes)
		}
		if strings.Contains(job.Stdout.String(), "\r\r") {
			h.T.Fatalf("newlines were translated twice: %q", job.Stdout)
		}
	})
}

func TestCannotTypeIntoTheCallersTerminal(t *testing.T) {
	sandboxtest.Each(t, func(h *host) {
		job, keyboard, device := inTerminal(h, `test -t 0 && echo "tried: $($A type)."`, withAttempt(h)...)
		job.Await("tried: " + either(h.Kind == "gvisor", "ENOTTY", "EPERM") + ".").Wait().OK()
		// Anything that it typed would come before this.
		_, err := keyboard.WriteString("ours\n")
		h.Must(err)
		line := make([]byte, 64)
		n, err := device.Read(line)
		if h.Must(err); string(line[:n]) != "ours\n" {
			h.T.Fatalf("the caller's shell would read %q", line[:n])
		}
	})
}
