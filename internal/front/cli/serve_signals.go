package cli

import (
	"context"
	"os"
	"os/signal"
	"syscall"
	"time"
)

// untilStopped returns a context that ends at the signal to stop serving. Only a
// person's later Ctrl-C cuts the saving of sandboxes short: terminals, wrappers
// and process managers all repeat signals by themselves.
func untilStopped(ctx context.Context, notice func(string)) (context.Context, context.CancelFunc) {
	signals := []os.Signal{syscall.SIGINT, syscall.SIGTERM}
	if !signal.Ignored(syscall.SIGHUP) { // as under nohup
		signals = append(signals, syscall.SIGHUP)
	}
	// Unlike the context's own, this handler stays until the process exits.
	signal.Notify(make(chan os.Signal, 1), signals[1:]...)
	stopped, stop := signal.NotifyContext(ctx, signals...)
	forget := context.AfterFunc(stopped, func() {
		notice("stopping; another Ctrl-C exits at once, and loses the sandboxes that are not saved yet")
		time.AfterFunc(time.Second, stop)
	})
	return stopped, func() { forget(); stop() }
}
