package supervisor

import (
	"fmt"
	"io"
	"os"
	"slices"
	"time"

	"github.com/glassroom-sandbox/glassroom/internal/gateway/approval"
	"github.com/glassroom-sandbox/glassroom/internal/wire/control"
	"github.com/glassroom-sandbox/glassroom/policy"
)

// asks reports whether anything in a policy can make a request wait for approval.
func asks(p *policy.Policy) bool {
	if slices.ContainsFunc(p.Tools.Allow, func(tool policy.ToolRule) bool { return tool.Approve }) {
		return true
	}
	return p.Network.Unlisted == policy.UnlistedAsk || slices.ContainsFunc(p.Network.Allow, func(host policy.HostRule) bool {
		return slices.ContainsFunc(host.Requests, func(request policy.RequestRule) bool { return request.Approve })
	})
}

func (s *Sandbox) openApprovals() error {
	if !asks(s.policy) {
		return nil
	}
	listener, err := s.run.Listen(approval.SocketName)
	if err != nil {
		return err
	}
	queue := approval.NewQueue(s.run.ID, s.policy.Approvals.Timeout.Std(), s.events)
	s.broker.approver = queue
	go queue.Serve(listener)
	s.onClose(func() error { queue.Close(); return listener.Close() })
	if s.config.Main == nil {
		go s.announceApprovals()
	}
	return nil
}

// withConsole lets approvals be answered on the main command's terminal. Call
// started once s.main is set.
func (s *Sandbox) withConsole(cmd Command) (_ Command, started func()) {
	if s.broker.approver == nil {
		return cmd, func() {}
	}
	keyboard, display := cmd.Streams.Stdin, cmd.Streams.Stdout
	_, relayed := display.(approval.Relayed)
	file, _ := keyboard.(*os.File)
	if cmd.Stdin != control.Terminal || !isTerminal(display) || !relayed && !isTerminal(file) {
		return cmd, func() { go s.announceApprovals() }
	}
	console := approval.NewConsole(keyboard, display)
	cmd.Streams.Stdin, cmd.Streams.Stdout = console, console.Output(display, true)
	if stderr := cmd.Streams.Stderr; stderr != nil {
		// The guest init could send on this stream whatever the command was given.
		cmd.Streams.Stderr = console.Output(stderr, isTerminal(stderr))
	}
	return cmd, func() {
		given := make(chan struct{})
		s.onClose(func() error { <-given; return nil })
		go func() {
			err := console.Serve(s.alive, s.broker.approver, func() { s.redraw(display) })
			close(given)
			if err != nil {
				s.announceApprovals()
			}
		}()
	}
}

func isTerminal(display io.Writer) bool {
	_, _, ok := approval.SizeOf(display)
	return ok
}

// redraw has a full-screen program paint itself again, which most do only when
// the size that they read differs from the last.
func (s *Sandbox) redraw(display io.Writer) {
	for _, less := range []int{1, 0} {
		if rows, columns, _ := approval.SizeOf(display); columns > 1 {
			_ = s.main.Resize(rows, columns-less) // fails only once the command has gone
		}
		time.Sleep(time.Duration(less) * 150 * time.Millisecond)
	}
}

// announceApprovals says how to answer, where no prompt can be shown.
func (s *Sandbox) announceApprovals() {
	var told []approval.Held
	for s.alive.Err() == nil {
		held, changed := s.broker.approver.Watch()
		for _, h := range held {
			if !slices.ContainsFunc(told, func(old approval.Held) bool { return old.ID == h.ID }) {
				s.notice(fmt.Sprintf("waiting for approval: %.200s; see `glassroom approvals`, "+
					"then `glassroom approve %s` or `glassroom reject %[2]s`", h.Title(), h.ID))
			}
		}
		told = held
		select {
		case <-changed:
		case <-s.alive.Done():
		}
	}
}
